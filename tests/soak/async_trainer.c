/*
 * The trainer of `tools/soak --async`: soak_async_trainer LIFE PAUSE_MS. It steps at an uneven pace
 * until SIGTERM, and checks every element of every pull.
 *
 * A chunk begins with a count for each rank, which only that rank's pushes change, so each of them
 * must move it exactly once. The other elements are sums of the counts with small factors, which a
 * torn chunk or a part of a push would not match.
 */
#include <gradwire.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/soak/ballot.h"

enum { EXIT_JOB = 1, EXIT_USAGE = 2, EXIT_EVICTED = 3, EXIT_WRONG = 4 };
enum { TENSORS = 2, MAX_CHUNKS = 6, HIGHEST_COUNT = 1000 };

typedef struct tensor {
    const char *name, *settings;
    uint64_t count;
    gw_tensor *handle;
    gw_request *request;
    float *gradient, *values;
    float due[MAX_CHUNKS]; /* this rank's counts, after the running push */
} tensor;

static gw_client *client;
static volatile sig_atomic_t finishing;

static void finish(int signal)
{
    (void)signal;
    finishing = 1;
}

static _Noreturn void quit(int code, const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    gw_abort(client, reason);
    exit(code);
}

static void must(gw_status status)
{
    if (status)
        quit(status == GW_ERR_EVICTED ? EXIT_EVICTED : EXIT_JOB, gw_last_error());
}

static float factor(size_t index, int rank)
{
    if (index % CHUNK < RANKS)
        return index % CHUNK == (size_t)rank;
    return (float)(index * 2654435761U >> (8 + 3 * rank) & 7);
}

static void expect(const tensor *t, size_t index, float value, const char *problem)
{
    char text[256];
    if (t->values[index] == value)
        return;
    snprintf(text, sizeof text, "wrong value: %s[%zu] is %.9g, not %.9g: %s", t->name, index,
             t->values[index], value, problem);
    quit(EXIT_WRONG, text);
}

static void start_exchange(tensor *t)
{
    int rank = gw_rank(client);
    for (size_t i = 0; i < t->count; i++) {
        float count = t->values[i - i % CHUNK + (size_t)rank];
        t->due[i / CHUNK] = count < HIGHEST_COUNT ? count + 1 : 0;
        t->gradient[i] = (count - t->due[i / CHUNK]) * factor(i, rank);
    }
    must(gw_exchange(t->handle, t->gradient, 1, t->values, &t->request));
}

/* The last push of this rank's dead holder may land at any time before the first of this one. */
static void finish_exchange(tensor *t, bool first)
{
    must(gw_wait(t->request));
    for (size_t i = 0; i < t->count; i++) {
        float sum = 0;
        for (int rank = 0; rank < RANKS; rank++)
            sum += t->values[i - i % CHUNK + (size_t)rank] * factor(i, rank);
        expect(t, i, sum, "no whole pushes add up to that");
        if (!first && i % CHUNK == (size_t)gw_rank(client))
            expect(t, i, t->due[i / CHUNK], "the push did not count exactly once");
    }
    printf("step %s %" PRIu64 " any\n", t->name, gw_step(t->handle));
}

/* Odd lives overlap their tensors, and even ones finish each before the next. */
static void take_turn(tensor *tensors, bool overlap, bool first)
{
    for (int i = 0; i < TENSORS; i++) {
        start_exchange(&tensors[i]);
        if (!overlap)
            finish_exchange(&tensors[i], first);
    }
    for (int i = 0; overlap && i < TENSORS; i++)
        finish_exchange(&tensors[i], first);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    enum { PLAIN = 3 * CHUNK + 100, LENT = (MAX_CHUNKS - 1) * CHUNK + 1001 };
    static float plain[2][PLAIN];
    static tensor tensors[TENSORS] = {
        {"free", "rule=sgd lr=1 mode=async", PLAIN, .gradient = plain[0], .values = plain[1]},
        {"bounded", "rule=sgd lr=1 mode=async staleness=2", .count = LENT},
    };
    if (argc != 3)
        quit(EXIT_USAGE, "usage: soak_async_trainer LIFE PAUSE_MS");
    unsigned long life = strtoul(argv[1], NULL, 10), pause = strtoul(argv[2], NULL, 10) * 1000;
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = finish, .sa_flags = SA_RESTART}, NULL);

    must(gw_connect(NULL, &client));
    must(gw_alloc(client, LENT * sizeof(float), (void **)&tensors[1].gradient));
    must(gw_alloc(client, LENT * sizeof(float), (void **)&tensors[1].values));
    for (tensor *t = tensors; t < tensors + TENSORS; t++) {
        must(gw_declare(client, t->name, GW_F32, 1, &t->count, t->settings, &t->handle));
        must(gw_init(t->handle, t->values));
    }
    for (unsigned long turn = 0; !finishing; turn++) {
        take_turn(tensors, life % 2, !turn);
        usleep((useconds_t)(pause * ((life + turn / 16) % 3)));
    }
    gw_client *closing = client;
    client = NULL;
    must(gw_close(closing));
    return EXIT_SUCCESS;
}
