/* gw_find_nonfinite(), against rounding each element. */
#include "common/math/finite.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "tests/unit/check.h"

static bool survives(gw_dtype as, float x)
{
    return isfinite(as == GW_F16    ? gw_f16_to_float(gw_float_to_f16(x))
                    : as == GW_BF16 ? gw_bf16_to_float(gw_float_to_bf16(x))
                                    : x);
}

/* Plants a bad element at many indexes, last first, among the largest that are good. */
static void test_search(gw_dtype dtype, gw_dtype as, size_t count)
{
    float edge = gw_bits_float(gw_overflow_bits(as)), largest = nextafterf(edge, 0);
    const float bad[] = {edge, -edge, INFINITY, -INFINITY, NAN};
    char *memory = calloc(count + 1, gw_dtype_size(dtype));
    CHECK(memory && survives(as, largest) && !survives(as, edge));
    void *data = memory + gw_dtype_size(dtype); /* aligned for no vector */
    for (size_t i = 0; i < count; i++)
        gw_element_set(dtype, data, i, i % 3 ? largest : -largest);
    CHECK(gw_find_nonfinite(dtype, as, data, count) == count);
    for (size_t i = count; i-- > 0; i -= i < 1000 ? 0 : 997) {
        gw_element_set(dtype, data, i, bad[i % 5]);
        CHECK_THAT(gw_find_nonfinite(dtype, as, data, count) == i, "at %zu of %zu", i, count);
        CHECK_THAT(gw_find_nonfinite(dtype, as, data, i) == i, "before %zu", i);
        if (i != count - 1)
            gw_element_set(dtype, data, i, 0);
    }
    free(memory);
}

int main(void)
{
    static const size_t counts[] = {0, 1, 31, 32, 33, 64, 777, 140001};
    for (gw_dtype type = GW_F32; type <= GW_BF16; type++) {
        for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
            test_search(type, type, counts[i]);
            test_search(GW_F32, type, counts[i]);
        }
    }
    return 0;
}
