/*
 * The trainer of `tests/soak/soak --rounds`. Its model is ballots, so a pull shows who counted in
 * each chunk: the same sites in all, and those that the job has reported. It prints what
 * soak_trainer does.
 */
#include <inttypes.h>
#include <stdio.h>

#include "tests/soak/ballot.h"
#include "tests/soak/life.h"

enum { TENSORS = 2, COUNT = 12 * CHUNK + 100 };
enum { QUORUM = 2 }; /* as tests/soak/soaking/job.py starts the job */

typedef struct tensor {
    const char *name;
    gw_tensor *handle;
    gw_request *request;
    float values[COUNT];
} tensor;

static tensor model[TENSORS];

static void require(bool holds, const char *problem)
{
    if (!holds)
        quit(EXIT_WRONG, "%s", problem);
}

static span chunk_at(const tensor *t, size_t at)
{
    return (span){(size_t)(t - model) * COUNT + at, COUNT - at < CHUNK ? COUNT - at : CHUNK};
}

static void write_model(int rank, ballot vote)
{
    for (tensor *t = model; t < model + TENSORS; t++)
        for (size_t at = 0; at < COUNT; at += CHUNK)
            ballot_write(rank, vote, chunk_at(t, at), t->values + at);
}

static bool same(ballot a, ballot b)
{
    return a.cast == b.cast && (!a.cast || (a.life == b.life && a.turn == b.turn));
}

/* Reads the first chunk's votes. False if another's differ, as when a round closed meanwhile. */
static bool read_model(ballot first[RANKS])
{
    bool whole = gw_step(model[0].handle) == gw_step(model[1].handle);
    ballot_read(model[0].values, 1, chunk_at(model, 0), first);
    for (const tensor *t = model; t < model + TENSORS; t++) {
        for (size_t at = 0; at < COUNT; at += CHUNK) {
            ballot votes[RANKS];
            require(ballot_read(t->values + at, 1, chunk_at(t, at), votes) == chunk_at(t, at).count,
                    "wrong value: no set of sites has this mean");
            for (int rank = 0; rank < RANKS; rank++)
                whole &= same(votes[rank], first[rank]);
        }
    }
    return whole;
}

static void check_report(const ballot votes[RANKS])
{
    gw_round_site sites[RANKS];
    uint64_t round;
    size_t count, cast = 0;
    if (gw_round_sites(client, &round, sites, RANKS, &count) ||
        round + 1 != gw_step(model[0].handle))
        return;
    if (!count) /* the round was abandoned, and the mean is an earlier one's */
        return;
    require(count >= QUORUM, "a round closed below its quorum");
    for (int rank = 0; rank < RANKS; rank++)
        if (votes[rank].cast)
            require(cast < count && sites[cast++].rank == rank,
                    "a site is in the mean, and not in the report");
    require(cast == count, "a site is in the report, and not in the mean");
}

/* `own` is how the site's upload for `round` must show. Returns whether the model is whole. */
static bool check_model(uint64_t round, ballot own)
{
    ballot votes[RANKS];
    if (!read_model(votes))
        return false;
    check_report(votes);
    require(!own.cast || gw_step(model[0].handle) > round + 1 || same(votes[gw_rank(client)], own),
            "the round lacks an upload that was accepted");
    for (const tensor *t = model; t < model + TENSORS; t++) {
        uint64_t digest = 0;
        for (size_t i = 0; i < COUNT; i++)
            digest = digest * 1000003 + (uint64_t)(int64_t)t->values[i];
        printf("step %s %" PRIu64 " %016" PRIx64 "\n", t->name, gw_step(t->handle), digest);
    }
    fflush(stdout);
    return true;
}

/* Returns whether the site counts. */
static bool exchange_model(void)
{
    bool counts = true;
    for (tensor *t = model; t < model + TENSORS; t++)
        must(gw_exchange(t->handle, t->values, 1, t->values, &t->request));
    for (tensor *t = model; t < model + TENSORS; t++) {
        gw_status status = gw_wait(t->request);
        bool left_out = status == GW_ERR_LATE || status == GW_ERR_QUORUM;
        counts &= !left_out;
        must(left_out ? GW_OK : status);
    }
    return counts;
}

int main(int argc, char **argv)
{
    soak_life life = life_begin(argc, argv);
    ballot vote = {.life = (uint16_t)life.number};
    write_model(0, (ballot){0});
    for (tensor *t = model; t < model + TENSORS; t++) {
        t->name = t == model ? "mean" : "state";
        must(gw_declare(client, t->name, GW_F32, 1, &(uint64_t){COUNT},
                        t == model ? "rule=average" : "rule=sgd lr=1", &t->handle));
        must(gw_init(t->handle, t->values));
    }
    for (bool whole = check_model(0, vote); !finishing; vote.turn++) {
        uint64_t round = gw_step(model[0].handle);
        vote.cast = true;
        write_model(gw_rank(client), vote);
        usleep(life.pause);
        vote.cast = exchange_model();
        require(whole || !vote.cast, "chunks differ in who counted, and no later round had closed");
        whole = check_model(round, vote);
    }
    return life_end();
}
