/* The arithmetic of a round on one chunk. Sites come in rank order, so the bits never vary. */
#ifndef GW_SERVER_ENGINE_MODES_ROUNDS_MEANS_H
#define GW_SERVER_ENGINE_MODES_ROUNDS_MEANS_H

#include "server/engine/core/types.h"

/* Adds one site's chunk. `site` is an index into the round's `sites`. */
void gw_mean_add(gw_chunk *chunk, uint32_t site, const void *upload);

/* Updates the chunk from the sum of every site. Returns false if it must wait for the quota. */
bool gw_mean_apply(gw_chunk *chunk);

#endif
