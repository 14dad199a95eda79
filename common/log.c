#include "common/log.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"

enum { LINE_BYTES = 4096 }; /* at most PIPE_BUF, so that processes' lines do not interleave */

/* Standard error may be a closed pipe, and that must not raise SIGPIPE in the user's thread. */
static void write_quietly(const char *line, size_t length)
{
    sigset_t pipe_only, before;
    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
    if (write(STDERR_FILENO, line, length) < 0 && errno == EPIPE)
        sigtimedwait(&pipe_only, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static size_t as_text(char line[LINE_BYTES], const gw_logger *log, gw_log_level level,
                      struct timespec now, const char *message)
{
    static const char *const labels[] = {"", "error: ", "warning: ", "", "debug: "};
    struct tm local = {0};
    localtime_r(&now.tv_sec, &local);
    size_t length = (size_t)snprintf(line, LINE_BYTES, "%02d:%02d:%02d.%03ld gradwire %s: %s",
                                     local.tm_hour, local.tm_min, local.tm_sec,
                                     now.tv_nsec / 1000000, log->who, labels[level]);
    return length + gw_escape(line + length, LINE_BYTES - length, message);
}

static size_t as_json(char line[LINE_BYTES], const gw_logger *log, gw_log_level level,
                      struct timespec now, const char *message)
{
    static const char *const levels[] = {"off", "error", "warning", "info", "debug"};
    char second[32], host[HOST_NAME_MAX + 1] = "", safe_host[2 * sizeof host];
    struct tm utc = {0};
    gmtime_r(&now.tv_sec, &utc);
    strftime(second, sizeof second, "%FT%T", &utc);
    gethostname(host, sizeof host - 1);
    gw_escape_json(safe_host, sizeof safe_host, host);
    size_t length =
        (size_t)snprintf(line, LINE_BYTES,
                         "{\"time\":\"%s.%06ldZ\",\"level\":\"%s\",\"who\":\"%s\","
                         "\"host\":\"%s\",\"pid\":%d,\"message\":\"",
                         second, now.tv_nsec / 1000, levels[level], log->who, safe_host, getpid());
    length += gw_escape_json(line + length, LINE_BYTES - length - 2, message);
    line[length++] = '"';
    line[length++] = '}';
    return length;
}

void gw_log(const gw_logger *log, gw_log_level level, const char *format, ...)
{
    if (level > log->level)
        return;

    char message[GW_ERROR_BYTES + 512], line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length =
        (log->format == GW_LOG_JSON ? as_json : as_text)(line, log, level, now, message);
    line[length++] = '\n';
    write_quietly(line, length);
}
