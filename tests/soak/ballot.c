#include "tests/soak/ballot.h"

enum { CAST, LIFE, TURN, FIELDS, HEADER = FIELDS * RANKS };
enum { SCALE = 12 }; /* divisible by every number of contributors */

static uint32_t element(int rank, ballot vote, span chunk, size_t index)
{
    if (index < HEADER) {
        const uint32_t fields[FIELDS] = {1, vote.life, vote.turn};
        return index / FIELDS == (size_t)rank ? fields[index % FIELDS] : 0;
    }
    uint64_t bits = (uint64_t)rank << 60 | (uint64_t)vote.life << 44 | (uint64_t)vote.turn << 28 |
                    (chunk.position + index);
    bits *= UINT64_C(0x9e3779b97f4a7c15);
    return (uint32_t)((bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93) >> 48);
}

void ballot_write(int rank, ballot vote, span chunk, float *gradient)
{
    for (size_t i = 0; i < chunk.count; i++)
        gradient[i] = (float)(SCALE * element(rank, vote, chunk, i));
}

/* Anything out of range becomes 0, which the comparison with the mean then finds. */
static uint16_t field(float value, float share)
{
    float number = value / share;
    return number >= 0 && number <= UINT16_MAX ? (uint16_t)number : 0;
}

size_t ballot_read(const float *values, float sign, span chunk, ballot votes[RANKS])
{
    int contributors = 0;
    for (int rank = 0; rank < RANKS; rank++)
        contributors += values[FIELDS * rank + CAST] != 0;
    if (!contributors)
        return 0;
    float share = sign * SCALE / (float)contributors;
    for (int rank = 0; rank < RANKS; rank++) {
        const float *own = values + FIELDS * rank;
        votes[rank] = (ballot){own[CAST] != 0, field(own[LIFE], share), field(own[TURN], share)};
    }
    for (size_t i = 0; i < chunk.count; i++) {
        uint32_t sum = 0;
        for (int rank = 0; rank < RANKS; rank++)
            sum += votes[rank].cast ? element(rank, votes[rank], chunk, i) : 0;
        if (values[i] != share * (float)sum)
            return i;
    }
    return chunk.count;
}

bool ballot_is_later(ballot vote, ballot before)
{
    if (!before.cast)
        return true;
    return (int16_t)(vote.life == before.life ? vote.turn - before.turn : vote.life - before.life) >
           0;
}
