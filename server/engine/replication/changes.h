/*
 * Changes, at both ends. A step is sent as the sum of its gradients, on which the follower runs the
 * same kernel as the owner. A write or a replaced mean is a direct change: the owner makes it
 * first, and answers the trainer once the followers have it.
 */
#ifndef GW_SERVER_ENGINE_REPLICATION_CHANGES_H
#define GW_SERVER_ENGINE_REPLICATION_CHANGES_H

#include "server/engine/core/chunk.h"

/*
 * Proposes the change to the followers, if that has not been done. Returns true once all have
 * acknowledged it; until then the chunk is retried on each answer.
 */
bool gw_replica_propose(gw_chunk *chunk, gw_change_kind kind);

/* Replicates a write. Followers are sent `rows`, which this takes over, or else a full copy. */
void gw_replica_written(gw_chunk *chunk, gw_block *rows);

/* Sends a prepared chunk's new mean to its followers. */
void gw_replica_mean_replaced(gw_chunk *chunk);

/*
 * Makes the owner's change in a backup chunk. It may take over any of the blocks, leaving NULL.
 * Returns false if the change is malformed.
 */
bool gw_backup_apply_change(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count);

#endif
