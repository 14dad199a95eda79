/* Single fp32, fp16 and bf16 numbers. The conversions give the same bits as the processors' own. */
#ifndef GW_COMMON_BASE_NUMBERS_H
#define GW_COMMON_BASE_NUMBERS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/base/dtypes.h"

enum { GW_DTYPE_COUNT = GW_BF16 + 1 }; /* the types that kernels work on */

static inline uint32_t gw_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float gw_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* bits / 2^shift, to the nearest and to even on a tie. */
static inline uint32_t gw_shift_rounded(uint32_t bits, unsigned shift)
{
    return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/* Exact. A NaN keeps its sign and payload, and becomes quiet. */
static inline float gw_f16_to_float(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t size = half & 0x7fff;
    if (size < 0x0400) /* subnormal */
        return gw_bits_float(sign | gw_float_bits((float)size * 0x1p-24f));
    if (size < 0x7c00)
        return gw_bits_float(sign | ((size << 13) + ((127 - 15) << 23)));
    return gw_bits_float(sign | size << 13 | (size == 0x7c00 ? 0x7f800000 : 0x7fc00000));
}

/* Rounds to nearest even. A NaN keeps its sign and the top of its payload, and becomes quiet. */
static inline uint16_t gw_float_to_f16(float value)
{
    uint32_t sign = gw_float_bits(value) >> 16 & 0x8000;
    uint32_t size = gw_float_bits(value) & 0x7fffffff;
    if (size > 0x7f800000)
        return (uint16_t)(sign | 0x7e00 | (size >> 13 & 0x03ff));
    if (size >= (127 + 16) << 23)
        return (uint16_t)(sign | 0x7c00);
    if (size >= (127 - 14) << 23)
        return (uint16_t)(sign | gw_shift_rounded(size - ((127 - 15) << 23), 13));
    if (size >= (127 - 25) << 23) /* subnormal */
        return (uint16_t)(sign |
                          gw_shift_rounded(0x800000 | (size & 0x7fffff), 126 - (size >> 23)));
    return (uint16_t)sign;
}

/* Exact, NaNs included. */
static inline float gw_bf16_to_float(uint16_t half)
{
    return gw_bits_float((uint32_t)half << 16);
}

/* Rounds to nearest even. A NaN keeps its sign and the top of its payload, and becomes quiet. */
static inline uint16_t gw_float_to_bf16(float value)
{
    uint32_t bits = gw_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x0040);
    return (uint16_t)gw_shift_rounded(bits, 16);
}

/* A program's array may lie at any address. */
typedef float gw_unaligned_float __attribute__((aligned(1)));
typedef uint16_t gw_unaligned_half __attribute__((aligned(1)));

/* Element `index` of an array of `dtype`. */
static inline float gw_element_get(gw_dtype dtype, const void *array, size_t index)
{
    if (dtype == GW_F32)
        return ((const gw_unaligned_float *)array)[index];
    uint16_t half = ((const gw_unaligned_half *)array)[index];
    return dtype == GW_F16 ? gw_f16_to_float(half) : gw_bf16_to_float(half);
}

static inline void gw_element_set(gw_dtype dtype, void *array, size_t index, float value)
{
    if (dtype == GW_F32)
        ((gw_unaligned_float *)array)[index] = value;
    else if (dtype == GW_F16)
        ((gw_unaligned_half *)array)[index] = gw_float_to_f16(value);
    else
        ((gw_unaligned_half *)array)[index] = gw_float_to_bf16(value);
}

#endif
