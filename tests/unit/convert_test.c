#include "common/math/convert.h"

#include "common/base/random.h"
#include "common/os/copy.h"
#include "tests/unit/check.h"

enum { COUNT = 65536 + 3 };

static uint16_t halves[COUNT];
static float floats[COUNT];

/* Every other float lies halfway between two of 16 bits. */
static void arrays_convert_as_their_elements_do(gw_dtype dtype)
{
    for (uint32_t i = 0; i < COUNT; i++)
        floats[i] = gw_bits_float(i << 16 | (i % 2 ? 0x8000 : (uint16_t)gw_mix(i)));
    gw_narrow(dtype, floats, halves, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        uint16_t one;
        gw_element_set(dtype, &one, 0, floats[i]);
        CHECK_THAT(halves[i] == one, "element %zu", i);
        halves[i] = (uint16_t)i;
    }
    gw_widen(dtype, halves, floats, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        CHECK(gw_float_bits(floats[i]) == gw_float_bits(gw_element_get(dtype, halves, i)));
}

static void a_copy_around_the_cache_is_exact_at_any_alignment(void)
{
    static unsigned char from[100000], to[sizeof from + 100];
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (unsigned char)(gw_mix(i) | 1);
    for (size_t lead = 1; lead < 70; lead++) {
        size_t bytes = sizeof from - 2 * lead;
        memset(to, 0, sizeof to);
        gw_copy_around_cache(to + lead, from + 1, bytes);
        CHECK(!to[lead - 1] && !to[lead + bytes] && memcmp(to + lead, from + 1, bytes) == 0);
    }
}

int main(void)
{
    arrays_convert_as_their_elements_do(GW_F16);
    arrays_convert_as_their_elements_do(GW_BF16);
    a_copy_around_the_cache_is_exact_at_any_alignment();
    return 0;
}
