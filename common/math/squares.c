#include "common/math/squares.h"

#include <math.h>

enum { DIGIT_BITS = 32, LOWEST_BIT = -320 };

void gw_squares_add(gw_squares *sum, double summand)
{
    double rest = ldexp(summand, -LOWEST_BIT - DIGIT_BITS * GW_SQUARES_DIGITS);
    if (!(rest < 1)) {
        sum->nonfinite += isnan(summand) ? UINT64_C(1) << DIGIT_BITS : 1;
        return;
    }
    for (int i = GW_SQUARES_DIGITS; i-- && rest > 0;) {
        rest *= 0x1p32;
        uint32_t digit = (uint32_t)rest;
        sum->digits[i] += digit;
        rest -= digit;
    }
}

void gw_squares_merge(gw_squares *sum, const gw_squares *more)
{
    for (int i = 0; i < GW_SQUARES_DIGITS; i++)
        sum->digits[i] += more->digits[i];
    sum->nonfinite += more->nonfinite;
}

double gw_squares_root(const gw_squares *sum)
{
    double total = 0;
    for (int i = 0; i < GW_SQUARES_DIGITS; i++)
        total += ldexp((double)sum->digits[i], LOWEST_BIT + DIGIT_BITS * i);
    if (sum->nonfinite)
        return sum->nonfinite >> DIGIT_BITS ? NAN : INFINITY;
    return sqrt(total);
}
