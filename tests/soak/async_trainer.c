/*
 * The trainer of `tests/soak/soak --async`. It steps at an uneven pace until SIGTERM, and checks
 * every element of every pull.
 *
 * A chunk begins with a count for each rank, which only that rank's pushes change, so each of them
 * must move it exactly once. The other elements are sums of the counts with small factors, which a
 * torn chunk or a part of a push would not match.
 */
#include <inttypes.h>
#include <stdio.h>

#include "tests/soak/ballot.h"
#include "tests/soak/life.h"

enum { TENSORS = 2, MAX_CHUNKS = 6, HIGHEST_COUNT = 1000 };

typedef struct tensor {
    const char *name, *settings;
    uint64_t count;
    gw_tensor *handle;
    gw_request *request;
    float *gradient, *values;
    float due[MAX_CHUNKS]; /* this rank's counts, after the running push */
} tensor;

static float factor(size_t index, int rank)
{
    if (index % CHUNK < RANKS)
        return index % CHUNK == (size_t)rank;
    return (float)(index * 2654435761U >> (8 + 3 * rank) & 7);
}

static void expect(const tensor *t, size_t index, float value, const char *problem)
{
    if (t->values[index] != value)
        quit(EXIT_WRONG, "wrong value: %s[%zu] is %.9g, not %.9g: %s", t->name, index,
             t->values[index], value, problem);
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
    soak_life life = life_begin(argc, argv);
    must(gw_alloc(client, LENT * sizeof(float), (void **)&tensors[1].gradient));
    must(gw_alloc(client, LENT * sizeof(float), (void **)&tensors[1].values));
    for (tensor *t = tensors; t < tensors + TENSORS; t++) {
        must(gw_declare(client, t->name, GW_F32, 1, &t->count, t->settings, &t->handle));
        must(gw_init(t->handle, t->values));
    }
    for (unsigned long turn = 0; !finishing; turn++) {
        take_turn(tensors, life.number % 2, !turn);
        usleep(life.pause * (useconds_t)((life.number + turn / 16) % 3));
    }
    return life_end();
}
