/*
 * 8-bit deltas. Loops run over whole blocks, padded with zeros, so that compilers vectorize them.
 */
#include "common/math/deltas.h"

#include <float.h>

#include "common/base/list.h"
#include "common/math/convert.h"

typedef struct block {
    float delta[GW_DELTA_BLOCK];
    int8_t levels[GW_DELTA_BLOCK];
    float scale;
} block;

static uint32_t length_at(uint64_t first, uint64_t elements)
{
    return (uint32_t)GW_MIN(elements - first, (uint64_t)GW_DELTA_BLOCK);
}

static void subtract(gw_dtype dtype, const void *values, const float *reference, uint64_t first,
                     uint32_t length, block *b)
{
    float base[GW_DELTA_BLOCK];
    const char *from = (const char *)values + first * gw_dtype_size(dtype);
    if (dtype == GW_F32)
        memcpy(b->delta, from, length * sizeof(float));
    else
        gw_widen(dtype, from, b->delta, length);
    memcpy(base, reference + first, length * sizeof(float));
    for (uint32_t i = length; i < GW_DELTA_BLOCK; i++)
        b->delta[i] = base[i] = 0;
    for (uint32_t i = 0; i < GW_DELTA_BLOCK; i++)
        b->delta[i] -= base[i];
}

/* Magnitudes are compared as bits, so that a NaN is the largest. */
static void quantize(block *b)
{
    const float rounder = 0x1.8p23f; /* the sum with it has a whole number in its low bits */
    int32_t top = 0;
    for (uint32_t i = 0; i < GW_DELTA_BLOCK; i++)
        top = GW_MAX(top, (int32_t)(gw_float_bits(b->delta[i]) & 0x7fffffff));
    b->scale = gw_bits_float((uint32_t)top) / INT8_MAX;
    float inverse = b->scale >= FLT_MIN ? 1 / b->scale : 0;
    for (uint32_t i = 0; i < GW_DELTA_BLOCK; i++)
        b->levels[i] = (int8_t)(uint8_t)gw_float_bits(b->delta[i] * inverse + rounder);
}

void gw_delta_encode(gw_dtype dtype, const void *values, const float *reference, uint32_t elements,
                     void *out)
{
    float *scales = out;
    int8_t *levels = (int8_t *)(scales + gw_delta_blocks(elements));
    block b;
    for (uint32_t first = 0; first < elements; first += GW_DELTA_BLOCK) {
        subtract(dtype, values, reference, first, length_at(first, elements), &b);
        quantize(&b);
        *scales++ = b.scale;
        memcpy(levels + first, b.levels, length_at(first, elements));
    }
}

void gw_delta_decode(const void *encoded, uint32_t elements, float *out)
{
    const float *scales = encoded;
    const int8_t *levels = (const int8_t *)(scales + gw_delta_blocks(elements));
    block b = {.scale = 0};
    for (uint32_t first = 0; first < elements; first += GW_DELTA_BLOCK) {
        b.scale = *scales++;
        memcpy(b.levels, levels + first, length_at(first, elements));
        for (uint32_t i = 0; i < GW_DELTA_BLOCK; i++)
            b.delta[i] = b.scale * (float)b.levels[i];
        memcpy(out + first, b.delta, length_at(first, elements) * sizeof *out);
    }
}

void gw_delta_leave_residual(gw_dtype dtype, const void *values, float *reference,
                             uint64_t elements)
{
    block b;
    for (uint64_t first = 0; first < elements; first += GW_DELTA_BLOCK) {
        subtract(dtype, values, reference, first, length_at(first, elements), &b);
        quantize(&b);
        for (uint32_t i = 0; i < GW_DELTA_BLOCK; i++)
            b.delta[i] -= b.scale * (float)b.levels[i];
        memcpy(reference + first, b.delta, length_at(first, elements) * sizeof *reference);
    }
}

void gw_delta_rebase(gw_dtype dtype, const void *values, float *residual, uint64_t elements)
{
    block b;
    for (uint64_t first = 0; first < elements; first += GW_DELTA_BLOCK) {
        subtract(dtype, values, residual, first, length_at(first, elements), &b);
        memcpy(residual + first, b.delta, length_at(first, elements) * sizeof *residual);
    }
}
