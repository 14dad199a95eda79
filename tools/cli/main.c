/* The gradwire command: finds the subcommand. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/os/log.h"
#include "tools/cli/commands.h"

static void usage(FILE *out)
{
    fputs("usage: gradwire COMMAND [--help | ARGUMENTS]\n\n", out);
    for (const gw_command *const *c = gw_commands; *c; c++)
        fprintf(out, "  %-20s %s\n", (*c)->name, (*c)->summary);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/*
 * The log's last lines say how the job ended, so they wait for their reader like any program's
 * output. A command that ran a loop has left these signals blocked; one of them ends the wait.
 */
static int finish(int status)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGHUP);
    while (!gw_log_flush(GW_TICK)) {
        if (sigtimedwait(&stop, NULL, &(struct timespec){0}) > 0) {
            fflush(stdout);
            _exit(status);
        }
    }
    return status;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "", *verb = argc > 2 ? argv[2] : "";
    bool has_verbs = false;
    for (const gw_command *const *c = gw_commands; *c; c++) {
        size_t length = strcspn((*c)->name, " ");
        const char *own_verb = (*c)->name[length] ? (*c)->name + length + 1 : NULL;
        int skip = own_verb ? 2 : 1;
        if (strlen(name) != length || strncmp(name, (*c)->name, length) != 0)
            continue;
        if (!own_verb || strcmp(verb, own_verb) == 0)
            return finish((*c)->run(*c, argc - skip, argv + skip));
        has_verbs = true;
    }
    if (strcmp(name, "--version") == 0) {
        puts("gradwire " GW_VERSION);
        return GW_EXIT_OK;
    }
    bool help = asks_for_help(has_verbs ? verb : name);
    if (has_verbs && !*verb)
        fprintf(stderr, "gradwire: %s needs one of the verbs below\n", name);
    else if (!help && *name)
        gw_print_line(stderr, "gradwire: there is no command '%s%s%s'", name, has_verbs ? " " : "",
                      has_verbs ? verb : "");
    usage(help ? stdout : stderr);
    return help ? GW_EXIT_OK : GW_EXIT_USAGE;
}
