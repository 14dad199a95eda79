/* The 16-bit conversions, for every 16-bit value and on both sides of every rounding boundary. */
#include <math.h>

#include "common/base/numbers.h"
#include "tests/unit/check.h"

typedef struct format {
    int fraction_bits;
    int bias;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} format;

static unsigned infinity(const format *type)
{
    return (unsigned)(2 * type->bias + 1) << type->fraction_bits;
}

/* By IEEE 754's definition. Infinity's code gives the power of two that it replaces. */
static double value_of(const format *type, unsigned code)
{
    int exponent = (int)(code >> type->fraction_bits);
    double fraction = ldexp(code & ((1u << type->fraction_bits) - 1), -type->fraction_bits);
    if (exponent == 0)
        return ldexp(fraction, 1 - type->bias);
    return ldexp(1 + fraction, exponent - type->bias);
}

static void check_widens(const format *type, unsigned code, float value)
{
    CHECK_THAT(gw_float_bits(type->widen((uint16_t)code)) == gw_float_bits(value), "%#x", code);
    CHECK_THAT(gw_float_bits(type->widen((uint16_t)(code | 0x8000))) == gw_float_bits(-value),
               "-%#x", code);
}

static void check_narrows(const format *type, float value, unsigned code)
{
    CHECK_THAT(type->narrow(value) == code, "%a gave %#x, not %#x", value, type->narrow(value),
               code);
    CHECK_THAT(type->narrow(-value) == (code | 0x8000), "%a gave %#x", -value,
               type->narrow(-value));
}

static void test_finite(const format *type)
{
    for (unsigned code = 0; code < infinity(type); code++) {
        float value = (float)value_of(type, code);
        float tie = (float)((value_of(type, code) + value_of(type, code + 1)) / 2);
        check_widens(type, code, value);
        check_narrows(type, value, code);
        check_narrows(type, nextafterf(value, 0), code);
        check_narrows(type, nextafterf(value, INFINITY), code);
        check_narrows(type, nextafterf(tie, 0), code);
        check_narrows(type, tie, code + (code & 1));
        check_narrows(type, nextafterf(tie, INFINITY), code + 1);
    }
}

static void test_out_of_range(const format *type)
{
    check_widens(type, infinity(type), INFINITY);
    check_narrows(type, INFINITY, infinity(type));
    for (int exponent = type->bias + 1; exponent < 128; exponent++) {
        check_narrows(type, ldexpf(1, exponent), infinity(type));
        check_narrows(type, ldexpf(0x1.fffffep0f, exponent), infinity(type));
    }
    for (int exponent = -type->bias - type->fraction_bits; exponent >= -149; exponent--)
        check_narrows(type, ldexpf(1, exponent), 0);
}

/* `quieted` is what widening adds to a NaN. */
static void test_nans(const format *type, uint32_t quieted)
{
    int shift = 23 - type->fraction_bits;
    unsigned quiet = 1u << (type->fraction_bits - 1);
    for (unsigned payload = 0; payload < 2 * quiet; payload++) {
        unsigned code = infinity(type) | payload;
        uint32_t wide = 0x7f800000 | payload << shift;
        if (payload != 0)
            check_widens(type, code, gw_bits_float(wide | quieted));
        check_narrows(type, gw_bits_float(wide | 1), code | quiet);
        check_narrows(type, gw_bits_float(wide | ((1u << shift) - 1)), code | quiet);
    }
}

int main(void)
{
    const format f16 = {10, 15, gw_f16_to_float, gw_float_to_f16};
    const format bf16 = {7, 127, gw_bf16_to_float, gw_float_to_bf16};
    test_finite(&f16);
    test_finite(&bf16);
    test_out_of_range(&f16);
    test_out_of_range(&bf16);
    test_nans(&f16, 0x00400000);
    test_nans(&bf16, 0);
    return 0;
}
