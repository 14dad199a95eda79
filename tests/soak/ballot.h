/*
 * Gradients whose mean says who contributed to it.
 *
 * Every chunk begins with three elements for each rank: 1, its life (which process holds the rank)
 * and its turn (which push of that process). Other ranks leave these 0. The remaining elements are
 * a hash of those three and of the position. All are scaled so that any mean is a whole number.
 * From the mean's header follows the one right value of every other element.
 */
#ifndef GW_TESTS_SOAK_BALLOT_H
#define GW_TESTS_SOAK_BALLOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RANKS = 4, CHUNK = 4096 };

/* Both numbers wrap around. */
typedef struct ballot {
    bool cast;
    uint16_t life, turn;
} ballot;

/* One chunk. `position` is that of its first element, and is unique among all tensors. */
typedef struct span {
    size_t position, count;
} span;

void ballot_write(int rank, ballot vote, span chunk, float *gradient);

/* Reads sign × mean. Returns the index of the first wrong element, or the count if none is. */
size_t ballot_read(const float *values, float sign, span chunk, ballot votes[RANKS]);

bool ballot_is_later(ballot vote, ballot before);

#endif
