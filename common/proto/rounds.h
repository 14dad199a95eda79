/* What sites, engines and the coordinator share under mode=rounds. */
#ifndef GW_COMMON_PROTO_ROUNDS_H
#define GW_COMMON_PROTO_ROUNDS_H

#include "common/base/codec.h"
#include "common/config/settings.h"
#include "common/config/spec.h"
#include "common/math/deltas.h"

/* A site whose upload counted in a round: an item of the list in ROUND. */
typedef struct gw_counted {
    uint32_t rank;
    double weight;
} gw_counted;

void gw_code_counted(gw_codec *codec, gw_counted *counted);

/* Refuses a declaration that does not go with the job's mode. */
gw_status gw_rounds_check_spec(const gw_settings *job, const gw_spec *spec, gw_error *err);

uint64_t gw_chunk_checksum(const void *data, size_t bytes);

#endif
