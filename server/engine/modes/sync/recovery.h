/*
 * Finds a synchronous shard's open step when an epoch begins. Its chunks may have come from several
 * engines, at different steps, and some may be prepared.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_RECOVERY_H
#define GW_SERVER_ENGINE_MODES_SYNC_RECOVERY_H

#include "server/engine/core/types.h"

/*
 * Counts the chunks that have already closed or prepared the open step. One that has closed it is
 * taken to have prepared it too.
 */
void gw_sync_recount(gw_shard *shard);

/* Opens the lowest step of any chunk. */
void gw_sync_recover(gw_shard *shard);

#endif
