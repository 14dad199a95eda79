/*
 * A sum of squares that does not depend on the order of its summands, so that a gradient's norm has
 * the same bits however its chunks are placed. It is a fixed-point number from 2^-320 to 2^352.
 */
#ifndef GW_COMMON_MATH_SQUARES_H
#define GW_COMMON_MATH_SQUARES_H

#include <stdint.h>

enum { GW_SQUARES_DIGITS = 21 };

/* A zeroed one is the empty sum. */
typedef struct gw_squares {
    uint64_t digits[GW_SQUARES_DIGITS]; /* in base 2^32, with the carries left in place */
    uint64_t nonfinite;                 /* summands; the NaNs are counted in the upper half */
} gw_squares;

/* `summand` is not negative. */
void gw_squares_add(gw_squares *sum, double summand);
void gw_squares_merge(gw_squares *sum, const gw_squares *more);

/* NaN if any summand was, and otherwise infinity if any was not finite. */
double gw_squares_root(const gw_squares *sum);

#endif
