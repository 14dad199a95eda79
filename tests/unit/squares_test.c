#include "common/math/squares.h"

#include <float.h>
#include <math.h>

#include "common/base/random.h"
#include "tests/unit/check.h"

enum { TERMS = 1000 };

static double term(uint64_t i)
{
    return ldexp((double)(gw_mix(i) >> 11), (int)(gw_mix(~i) % 40) - 60);
}

static void any_order_and_grouping_gives_the_same_bits(void)
{
    gw_squares forwards = {0}, parts[3] = {0};
    long double reference = 0;
    for (uint64_t i = 0; i < TERMS; i++) {
        gw_squares_add(&forwards, term(i));
        gw_squares_add(&parts[i % 3], term(TERMS - 1 - i));
        reference += term(i);
    }
    gw_squares_merge(&parts[2], &parts[0]);
    gw_squares_merge(&parts[2], &parts[1]);
    CHECK(gw_squares_root(&forwards) == gw_squares_root(&parts[2]));
    CHECK(fabsl(gw_squares_root(&forwards) / sqrtl(reference) - 1) < 1e-15);
}

static double root_of(double square)
{
    gw_squares sum = {0};
    gw_squares_add(&sum, square);
    return gw_squares_root(&sum);
}

static void the_square_of_every_float_fits(void)
{
    CHECK(root_of(0) == 0);
    CHECK(root_of((double)FLT_TRUE_MIN * FLT_TRUE_MIN) == FLT_TRUE_MIN);
    CHECK(root_of((double)FLT_MAX * FLT_MAX * 0x1p40) == FLT_MAX * 0x1p20);
    CHECK(isinf(root_of(INFINITY)) && isnan(root_of(NAN)));
}

int main(void)
{
    any_order_and_grouping_gives_the_same_bits();
    the_square_of_every_float_fits();
    return 0;
}
