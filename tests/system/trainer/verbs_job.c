/* Verbs for the calls that take the client. */
#include <stdio.h>
#include <string.h>

#include "trainer.h"

static gw_request *saving;

/* connect ['SETTINGS']: reports "connected", with `trainers`. */
static void do_connect(statement *s)
{
    const char *settings = subject(s, "");
    char fields[64];
    if (!outcome(s, gw_connect(*settings ? settings : NULL, &client)))
        return;
    script_set_rank(gw_rank(client));
    snprintf(fields, sizeof fields, ", \"trainers\": %d", gw_trainers(client));
    report("connected", "", fields);
}

static void do_barrier(statement *s)
{
    outcome(s, gw_barrier(client));
}

/* all_reduce NUMBER [how=sum] [count=1]: reports "reduced", with the last of `count` copies. */
static void do_all_reduce(statement *s)
{
    static const char *const names[] = {"sum", "mean", "min", "max"};
    static double numbers[8192];
    size_t count = count_option(s, "count", 1);
    gw_reduction reduction = GW_REDUCE_SUM;
    char text[32];
    while (reduction < GW_REDUCE_MAX && strcmp(names[reduction], option(s, "how", "sum")) != 0)
        reduction++;
    for (size_t i = 0; i < count; i++)
        numbers[i] = to_real(subject(s, NULL));
    if (!outcome(s, gw_all_reduce(client, numbers, count, reduction)))
        return;
    snprintf(text, sizeof text, "%.17g", numbers[count - 1]);
    report("reduced", text, "");
}

static void do_close(statement *s)
{
    gw_status status = gw_close(client);
    client = NULL;
    outcome(s, status);
}

/* abort 'REASON' */
static void do_abort(statement *s)
{
    gw_abort(client, subject(s, NULL));
    client = NULL;
}

static void do_end_iteration(statement *s)
{
    outcome(s, gw_end_iteration(client));
}

/* checkpoint [DIRECTORY] */
static void do_checkpoint(statement *s)
{
    const char *directory = subject(s, "");
    outcome(s, gw_checkpoint(client, *directory ? directory : NULL));
}

/* checkpoint_start [DIRECTORY], and later checkpoint_wait */
static void do_checkpoint_start(statement *s)
{
    const char *directory = subject(s, "");
    outcome(s, gw_checkpoint_start(client, *directory ? directory : NULL, &saving));
}

static void do_checkpoint_wait(statement *s)
{
    outcome(s, gw_wait(saving));
}

/* attach 'TEXT' [step_of=TENSOR]: with step_of, a space and the tensor's next step follow. */
static void do_attach(statement *s)
{
    const char *tensor = option(s, "step_of", NULL);
    char state[8192];
    size_t length = (size_t)snprintf(state, sizeof state, "%s", subject(s, NULL));
    if (tensor)
        snprintf(state + length, sizeof state - length, " %llu",
                 (unsigned long long)next_step(tensor));
    outcome(s, gw_attach(client, state, strlen(state)));
}

/* attached [capacity=N]: reports "attached", with the state as its text. */
static void do_attached(statement *s)
{
    static char state[65536 + 1];
    size_t bytes;
    if (!outcome(s, gw_attached(client, state, count_option(s, "capacity", 65536), &bytes)))
        return;
    state[bytes] = '\0';
    report("attached", state, "");
}

/* sites [capacity=64]: reports "sites", with "ROUND: RANK=WEIGHT ..." as its text. */
static void do_sites(statement *s)
{
    gw_round_site sites[64];
    uint64_t round;
    size_t count;
    char text[2048];
    if (!outcome(s, gw_round_sites(client, &round, sites, count_option(s, "capacity", 64), &count)))
        return;
    size_t used = (size_t)snprintf(text, sizeof text, "%llu:", (unsigned long long)round);
    for (size_t i = 0; i < count; i++)
        used += (size_t)snprintf(text + used, sizeof text - used, " %d=%g", sites[i].rank,
                                 sites[i].weight);
    report("sites", text, "");
}

const verb job_verbs[] = {
    {"connect", do_connect},
    {"barrier", do_barrier},
    {"all_reduce", do_all_reduce},
    {"close", do_close},
    {"abort", do_abort},
    {"end_iteration", do_end_iteration},
    {"checkpoint", do_checkpoint},
    {"checkpoint_start", do_checkpoint_start},
    {"checkpoint_wait", do_checkpoint_wait},
    {"attach", do_attach},
    {"attached", do_attached},
    {"sites", do_sites},
    {0},
};
