/*
 * The engine's part in a checkpoint. FREEZE stops each shard at its next whole step and reports
 * that. SNAPSHOT names a step for each tensor; a shard that gets there has its blocks held, and
 * runs on. An asynchronous shard never stops, and is held as it stands. WRITE hands the held blocks
 * to the host, and THAW gives up.
 */
#ifndef GW_SERVER_ENGINE_SNAPSHOT_H
#define GW_SERVER_ENGINE_SNAPSHOT_H

#include "server/engine/core/types.h"

/* Releases and frees the snapshot, if there is one. The host must not be writing it. */
void gw_snapshot_discard(gw_engine *engine);

/*
 * Holds a shard that has reached its limit, and reports a periodic checkpoint that an asynchronous
 * shard has made due. For synchronous tensors the trainers say that themselves.
 */
void gw_snapshot_review(gw_shard *shard);

/* Lets steps that a snapshot has long waited for close without their quorum. */
void gw_snapshot_tick(gw_engine *engine);

/* Answers a FREEZE that need wait no longer. Returns false if there is none. */
bool gw_snapshot_freeze(gw_engine *engine);

/* Handles FREEZE, SNAPSHOT, WRITE and THAW. */
void gw_snapshot_control(gw_engine *engine, const gw_msg *msg);

/* Whether something waits for the snapshot that is being written. */
bool gw_snapshot_is_awaited(const gw_engine *engine);

/* Releases a chunk's blocks as soon as it is written. */
void gw_snapshot_chunk_saved(gw_engine *engine, const gw_ckpt_chunk *chunk);

/* Tells the coordinator how the writing ended, and discards the snapshot. */
void gw_snapshot_part_saved(gw_engine *engine, const gw_ckpt_part *part, const gw_error *outcome);

#endif
