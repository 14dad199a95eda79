#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "trainer.h"

enum { LINE_BYTES = 16384 };

static void escape(char *out, size_t size, const char *text)
{
    size_t used = 0;
    for (; *text && used + 7 < size; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            used += (size_t)snprintf(out + used, size - used, "\\u%04x", *text);
        else
            out[used++] = *text;
    }
    out[used] = '\0';
}

/* One write, so that the lines of processes that share a log do not interleave. */
void report(const char *event, const char *text, const char *fields)
{
    char escaped[LINE_BYTES / 2], line[LINE_BYTES];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    escape(escaped, sizeof escaped, text);
    int length = snprintf(line, sizeof line,
                          "report: {\"rank\": %d, \"event\": \"%s\", \"text\": \"%s\"%s, "
                          "\"pid\": %d, \"time\": %ld.%06ld}\n",
                          script_rank(), event, escaped, fields, getpid(), (long)now.tv_sec,
                          now.tv_nsec / 1000);
    if (write(STDOUT_FILENO, line, (size_t)length) != length)
        script_error("cannot write a report");
}

bool outcome(statement *s, gw_status status)
{
    const char *expected = option(s, "expect", "OK");
    const char *name = strrchr(gw_status_name(status), '_') + 1;
    if (status != GW_OK) {
        char fields[128];
        name = gw_status_name(status) + strlen("GW_ERR_");
        snprintf(fields, sizeof fields, ", \"verb\": \"%s\", \"status\": \"%s\"", s->words[0],
                 name);
        report("error", gw_last_error(), fields);
    }
    if (strcmp(expected, "any") == 0 || among(name, expected))
        return status == GW_OK;

    char reason[256];
    snprintf(reason, sizeof reason, "%s gave %s, not %s", s->words[0], name, expected);
    report("unexpected", reason, "");
    if (client)
        gw_abort(client, reason);
    exit(1);
}
