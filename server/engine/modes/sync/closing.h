/*
 * Closes the open step in each chunk as soon as that has its gradients, and advances the shard when
 * the last chunk has.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_CLOSING_H
#define GW_SERVER_ENGINE_MODES_SYNC_CLOSING_H

#include "server/engine/core/types.h"

/* Takes the chunk as far through the open step as it can go now. */
void gw_closing_try(gw_chunk *chunk);

/* The `sweep` of gw_mode_ops: tries every chunk, and yields now and then. */
void gw_closing_sweep(gw_shard *shard);

#endif
