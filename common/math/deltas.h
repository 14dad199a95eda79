/* The 8-bit encoding, with error feedback, in which a site uploads under compress=int8. */
#ifndef GW_COMMON_MATH_DELTAS_H
#define GW_COMMON_MATH_DELTAS_H

#include "common/base/numbers.h"

/* Under compress=int8 a chunk is an fp32 scale for each block, then a signed byte an element. */
enum { GW_DELTA_BLOCK = 256 };

static inline uint32_t gw_delta_blocks(uint32_t elements)
{
    return (elements + GW_DELTA_BLOCK - 1) / GW_DELTA_BLOCK;
}

static inline uint32_t gw_delta_bytes(uint32_t elements)
{
    return gw_delta_blocks(elements) * (uint32_t)sizeof(float) + elements;
}

/* Encodes values - reference. A block with a NaN or infinity gets one as its scale. */
void gw_delta_encode(gw_dtype dtype, const void *values, const float *reference, uint32_t elements,
                     void *out);
void gw_delta_decode(const void *encoded, uint32_t elements, float *out);

/* For error feedback: replaces the reference with the rounding error of gw_delta_encode(). */
void gw_delta_leave_residual(gw_dtype dtype, const void *values, float *reference,
                             uint64_t elements);

/*
 * Makes the reference for the next upload, values - residual, so that its delta includes the error.
 */
void gw_delta_rebase(gw_dtype dtype, const void *values, float *residual, uint64_t elements);

#endif
