/*
 * The trainer of tests/soak/soak. It steps until SIGTERM and checks every element of every pull. It
 * prints "first|step TENSOR STEP DIGEST" for each, so that the supervisor can compare trainers with
 * each other and with restored checkpoints.
 *
 * "mean" is averaged. "state" is under plain SGD and is pushed its own last values on top of the
 * ballot, so it becomes minus the mean only if the step applied once, to what everyone had pulled.
 */
#include <inttypes.h>
#include <stdio.h>

#include "tests/soak/ballot.h"
#include "tests/soak/life.h"

enum { TENSORS = 2, MAX_CHUNKS = 6, MAX_ALIGNING_TURNS = 50 };

typedef struct tensor {
    const char *name, *settings;
    bool descends;
    uint64_t count;
    size_t position;
    gw_tensor *handle;
    gw_request *request;
    float *gradient, *values;
    uint64_t step;
    ballot latest[MAX_CHUNKS][RANKS];
} tensor;

static _Noreturn void wrong(const tensor *t, size_t index, const char *problem, int rank)
{
    quit(EXIT_WRONG, "wrong value: %s[%zu] is %.9g at step %" PRIu64 ": %s rank %d", t->name, index,
         t->values[index], gw_step(t->handle), problem, rank);
}

static span chunk_at(const tensor *t, size_t at)
{
    return (span){t->position + at, t->count - at < CHUNK ? t->count - at : CHUNK};
}

/* `own` is cast if this trainer's push had weight, and so must have changed the chunk. */
static void check_chunk(tensor *t, size_t at, ballot own)
{
    ballot votes[RANKS], *latest = t->latest[at / CHUNK];
    int self = gw_rank(client);
    span chunk = chunk_at(t, at);
    size_t good = ballot_read(t->values + at, t->descends ? -1 : 1, chunk, votes);
    if (good < chunk.count)
        wrong(t, at + good, "no set of pushes has this mean, as pulled by", self);
    if (own.cast &&
        !(votes[self].cast && votes[self].life == own.life && votes[self].turn == own.turn))
        wrong(t, at, "the chunk lacks the completed push of", self);
    for (int rank = 0; rank < RANKS; rank++) {
        if (!votes[rank].cast)
            continue;
        if (own.cast && !ballot_is_later(votes[rank], latest[rank]))
            wrong(t, at, "the chunk repeats an earlier push of", rank);
        latest[rank] = votes[rank];
    }
}

static void check_pull(tensor *t, const char *kind, ballot own)
{
    for (size_t at = 0; at < t->count; at += CHUNK)
        check_chunk(t, at, own);
    uint64_t digest = 0;
    for (size_t i = 0; i < t->count; i++)
        digest = digest * 1000003 + (uint64_t)(int64_t)t->values[i];
    t->step = gw_step(t->handle);
    printf("%s %s %" PRIu64 " %016" PRIx64 "\n", kind, t->name, t->step, digest);
}

static void write_ballots(const tensor *t, int rank, ballot vote, float *out)
{
    for (size_t at = 0; at < t->count; at += CHUNK)
        ballot_write(rank, vote, chunk_at(t, at), out + at);
}

static void declare(tensor *t)
{
    write_ballots(t, 0, (ballot){0}, t->values);
    for (size_t i = 0; t->descends && i < t->count; i++)
        t->values[i] = -t->values[i];
    must(gw_declare(client, t->name, GW_F32, 1, &t->count, t->settings, &t->handle));
    must(gw_init(t->handle, t->values));
    check_pull(t, "first", (ballot){0});
}

static void start_exchange(tensor *t, ballot vote)
{
    write_ballots(t, gw_rank(client), vote, t->gradient);
    for (size_t i = 0; t->descends && i < t->count; i++)
        t->gradient[i] += t->values[i];
    must(gw_exchange(t->handle, t->gradient, vote.cast, t->values, &t->request));
}

/* Returns whether the tensor moved by exactly one step. */
static bool finish_exchange(tensor *t, ballot vote, bool aligned)
{
    must(gw_wait(t->request));
    uint64_t before = t->step, now = gw_step(t->handle);
    if (aligned ? now != before + 1 : now <= before)
        quit(EXIT_WRONG, "wrong step: %s went from %" PRIu64 " to %" PRIu64, t->name, before, now);
    check_pull(t, "step", vote);
    return now == before + 1;
}

/*
 * Odd lives overlap their tensors, and even ones finish each before the next. A replacement may
 * skip steps until it is aligned with the others, so until then its pushes to "state" have no
 * weight. Returns whether every tensor moved by one step.
 */
static bool take_turn(tensor *tensors, uint16_t life, uint64_t turn, bool aligned)
{
    bool overlap = life % 2, steady = turn > 0;
    ballot votes[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        votes[i] = (ballot){aligned || !tensors[i].descends, life, (uint16_t)turn};
        start_exchange(&tensors[i], votes[i]);
        if (!overlap)
            steady &= finish_exchange(&tensors[i], votes[i], aligned);
    }
    for (int i = 0; overlap && i < TENSORS; i++)
        steady &= finish_exchange(&tensors[i], votes[i], aligned);
    fflush(stdout);
    if (!steady && turn >= MAX_ALIGNING_TURNS)
        quit(EXIT_WRONG, "still skipping steps after %" PRIu64 " turns", turn);
    return steady;
}

int main(int argc, char **argv)
{
    enum { MEAN = 3 * CHUNK + 100, STATE = (MAX_CHUNKS - 1) * CHUNK + 1001 };
    static float plain[2][MEAN];
    static tensor tensors[TENSORS] = {
        {"mean", "rule=average", .count = MEAN, .gradient = plain[0], .values = plain[1]},
        {"state", "rule=sgd lr=1", .descends = true, .count = STATE, .position = MEAN},
    };
    soak_life life = life_begin(argc, argv);
    must(gw_alloc(client, STATE * sizeof(float), (void **)&tensors[1].gradient));
    must(gw_alloc(client, STATE * sizeof(float), (void **)&tensors[1].values));
    for (int i = 0; i < TENSORS; i++)
        declare(&tensors[i]);
    /* A skip made while waiting in the second tensor shows only in the next turn's first. */
    for (uint64_t turn = 0, steady = 0; !finishing; turn++) {
        steady = take_turn(tensors, (uint16_t)life.number, turn, steady >= 2) ? steady + 1 : 0;
        usleep(life.pause);
    }
    return life_end();
}
