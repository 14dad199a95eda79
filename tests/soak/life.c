#include "tests/soak/life.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

gw_client *client;
volatile sig_atomic_t finishing;

static void finish(int signal)
{
    (void)signal;
    finishing = 1;
}

_Noreturn void quit(int code, const char *format, ...)
{
    char reason[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    fprintf(stderr, "%s\n", reason);
    if (client)
        gw_abort(client, reason);
    exit(code);
}

void must(gw_status status)
{
    if (status)
        quit(status == GW_ERR_EVICTED ? EXIT_EVICTED : EXIT_JOB, "%s: %s", gw_status_name(status),
             gw_last_error());
}

soak_life life_begin(int argc, char **argv)
{
    if (argc != 3)
        quit(EXIT_USAGE, "usage: %s LIFE PAUSE_MS", argv[0]);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = finish, .sa_flags = SA_RESTART}, NULL);
    must(gw_connect(NULL, &client));
    return (soak_life){strtoul(argv[1], NULL, 10), (useconds_t)strtoul(argv[2], NULL, 10) * 1000};
}

int life_end(void)
{
    gw_client *closing = client;
    client = NULL;
    must(gw_close(closing));
    return EXIT_SUCCESS;
}
