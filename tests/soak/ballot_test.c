/* The soak is only as good as its check: each way of miscounting a push must show. */
#include "tests/soak/ballot.h"
#include "tests/unit/check.h"

static const span place = {CHUNK, CHUNK};
static const ballot votes[RANKS] = {{true, 1, 9}, {true, 2, 9}, {true, 70, 0}, {true, 4, 65535}};

static void add(float *sum, int rank, ballot vote, span chunk)
{
    float gradient[CHUNK];
    ballot_write(rank, vote, chunk, gradient);
    for (size_t i = 0; i < chunk.count; i++)
        sum[i] += gradient[i];
}

static bool accepted(float *sum, int divisor, ballot read[RANKS])
{
    for (size_t i = 0; i < CHUNK; i++)
        sum[i] /= (float)divisor;
    return ballot_read(sum, 1, place, read) == CHUNK;
}

static void every_set_of_contributors_is_read_back(void)
{
    for (unsigned set = 1; set < 1 << RANKS; set++) {
        float sum[CHUNK] = {0};
        ballot read[RANKS];
        for (int rank = 0; rank < RANKS; rank++)
            if (set >> rank & 1)
                add(sum, rank, votes[rank], place);
        CHECK(accepted(sum, __builtin_popcount(set), read));
        for (int rank = 0; rank < RANKS; rank++) {
            CHECK(read[rank].cast == (set >> rank & 1));
            CHECK(!read[rank].cast ||
                  (read[rank].life == votes[rank].life && read[rank].turn == votes[rank].turn));
        }
    }
}

/* Ranks 0 and 1 count properly, and then one more term is added. */
static bool accepted_with(int rank, span chunk, int divisor)
{
    float sum[CHUNK] = {0};
    ballot read[RANKS];
    add(sum, 0, votes[0], place);
    add(sum, 1, votes[1], place);
    add(sum, rank, votes[rank], chunk);
    return accepted(sum, divisor, read);
}

static void miscounted_pushes_are_found(void)
{
    CHECK(accepted_with(2, place, 3));
    CHECK(!accepted_with(1, place, 3));                     /* doubled */
    CHECK(!accepted_with(1, place, 2));                     /* doubled, but not its weight */
    CHECK(!accepted_with(2, (span){place.position, 0}, 3)); /* lost, but not its weight */
    CHECK(!accepted_with(2, (span){place.position, CHUNK - 1}, 3)); /* torn */
    CHECK(!accepted_with(2, (span){0, CHUNK}, 3));                  /* misplaced */
}

static void replayed_pushes_are_found(void)
{
    CHECK(ballot_is_later((ballot){true, 5, 0}, (ballot){true, 5, 65535}));
    CHECK(ballot_is_later((ballot){true, 6, 0}, (ballot){true, 5, 9}));
    CHECK(!ballot_is_later((ballot){true, 5, 9}, (ballot){true, 5, 9}));
    CHECK(!ballot_is_later((ballot){true, 4, 10}, (ballot){true, 5, 9}));
}

int main(void)
{
    every_set_of_contributors_is_read_back();
    miscounted_pushes_are_found();
    replayed_pushes_are_found();
    return 0;
}
