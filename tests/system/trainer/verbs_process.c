/* Verbs for what a trainer does besides training. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "trainer.h"

static void sleep_for(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left))
        continue;
}

static void wait_for_file(const char *name)
{
    while (access(name, F_OK))
        sleep_for(0.01);
}

/* say TEXT: reports "said". */
static void do_say(statement *s)
{
    report("said", subject(s, NULL), "");
}

/* await NAME: waits for a `release NAME`, or the test's Job.release(NAME). */
static void do_await(statement *s)
{
    wait_for_file(subject(s, NULL));
}

static void do_release(statement *s)
{
    FILE *file = fopen(subject(s, NULL), "we");
    if (!file || fclose(file))
        script_error("cannot release %s", subject(s, NULL));
}

/* sleep SECONDS */
static void do_sleep(statement *s)
{
    sleep_for(to_real(subject(s, NULL)));
}

/* getenv NAME: reports "variable", with NAME=VALUE as its text. */
static void do_getenv(statement *s)
{
    const char *name = subject(s, NULL), *value = getenv(name);
    char text[1024];
    snprintf(text, sizeof text, "%s=%s", name, value ? value : "");
    report("variable", text, "");
}

static int signal_named(const char *name)
{
    for (int number = 1; number < SIGRTMIN; number++)
        if (sigabbrev_np(number) && strcmp(sigabbrev_np(number), name) == 0)
            return number;
    script_error("there is no signal '%s'", name);
}

/* raise KILL|FPE|STOP|...: with the default action, not a sanitizer's, and no core file. */
static void do_raise(statement *s)
{
    int number = signal_named(subject(s, NULL));
    if (number != SIGSTOP)
        prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    raise(number);
}

/* ignore TERM|INT|... */
static void do_ignore(statement *s)
{
    signal(signal_named(subject(s, NULL)), SIG_IGN);
}

/* exit STATUS: without closing, and without a sanitizer's complaints about what is still open. */
static void do_exit(statement *s)
{
    _exit((int)to_count(subject(s, NULL)));
}

/* system 'COMMAND' */
static void do_system(statement *s)
{
    if (system(subject(s, NULL))) /* NOLINT(cert-env33-c): the call is what is tested */
        script_error("'%s' failed", subject(s, NULL));
}

/*
 * fork [until=NAME]: the child checks that the client refuses it, and exits. With `until` it first
 * stays until NAME is released, and the parent does not wait for it.
 */
static void do_fork(statement *s)
{
    const char *until = option(s, "until", NULL);
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        if (until)
            wait_for_file(until);
        _exit(gw_barrier(client) != GW_ERR_FORKED);
    }
    if (child < 0 || (!until && (waitpid(child, &status, 0) != child || status)))
        script_error("a forked child did not get GW_ERR_FORKED: wait status %d", status);
}

const verb process_verbs[] = {
    {"say", do_say},
    {"await", do_await},
    {"release", do_release},
    {"sleep", do_sleep},
    {"getenv", do_getenv},
    {"raise", do_raise},
    {"ignore", do_ignore},
    {"exit", do_exit},
    {"system", do_system},
    {"fork", do_fork},
    {0},
};
