/*
 * Which sites counted in the latest round, kept for gw_round_sites(). The client's lock guards it.
 */
#ifndef GW_CLIENT_RUNTIME_LAST_ROUND_H
#define GW_CLIENT_RUNTIME_LAST_ROUND_H

#include <gradwire.h>

#include "common/base/codec.h"

typedef struct gw_last_round {
    uint64_t closed; /* 1 + its number, or 0 before the first */
    gw_buf sites;    /* of gw_round_site */
} gw_last_round;

/* `counted` is the list of a ROUND message. */
void gw_last_round_set(gw_last_round *last, uint64_t round, gw_bytes counted);

/* As gw_round_sites(). */
gw_status gw_last_round_get(const gw_last_round *last, uint64_t *round, gw_round_site *sites,
                            size_t capacity, size_t *count);

#endif
