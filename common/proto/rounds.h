/* What both ends of mode=rounds share: its limits, and the form of a chunk on its way up. */
#ifndef GW_COMMON_PROTO_ROUNDS_H
#define GW_COMMON_PROTO_ROUNDS_H

#include "common/base/codec.h"
#include "common/config/settings.h"
#include "common/config/spec.h"

/* An item of the list in ROUND. */
typedef struct gw_counted {
    uint32_t rank;
    double weight;
} gw_counted;

void gw_code_counted(gw_codec *codec, gw_counted *counted);

/* Gives what nobody has set the values that suit sites, and refuses what does not go with them. */
gw_status gw_rounds_settle(gw_settings *settings, gw_error *err);

/* Refuses a declaration that does not go with the job's mode. */
gw_status gw_rounds_check_spec(const gw_settings *job, const gw_spec *spec, gw_error *err);

uint64_t gw_chunk_checksum(const void *data, size_t bytes);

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

/* Replaces the reference with what gw_delta_encode() leaves out. */
void gw_delta_leave_residual(gw_dtype dtype, const void *values, float *reference,
                             uint64_t elements);

/* Replaces the residual with values - residual, so that the next delta includes it. */
void gw_delta_rebase(gw_dtype dtype, const void *values, float *residual, uint64_t elements);

#endif
