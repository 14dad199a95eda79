/*
 * A full copy of a chunk: all that it has closed or prepared. It goes to a follower that no change
 * can bring up to date, and from an engine's old shards to its new ones when an epoch begins.
 */
#ifndef GW_SERVER_ENGINE_REPLICATION_FULL_COPY_H
#define GW_SERVER_ENGINE_REPLICATION_FULL_COPY_H

#include "server/engine/core/chunk.h"

void gw_code_last_pushes(gw_codec *c, gw_chunk *chunk);
void gw_code_staged_changes(gw_codec *c, gw_staged_changes *staged);

/* Takes over `*block` as the chunk's sum. Returns false if it has one, or the size is wrong. */
bool gw_backup_keep_sum(gw_chunk *chunk, gw_block **block);

/*
 * Keeps the shard's step at its furthest chunk's, with that step's hyperparameters if `applied` is
 * not NULL.
 */
void gw_backup_note_step(const gw_chunk *chunk, const gw_hyper *applied);

/*
 * Encodes the chunk into `head`, and appends its blocks to `blocks`, a list of gw_block pointers.
 */
void gw_full_copy_pack(gw_chunk *chunk, gw_codec *head, gw_buf *blocks);

/*
 * Replaces a backup chunk's contents. It may take over any of the blocks, leaving NULL. Returns
 * false if the copy is malformed.
 */
bool gw_full_copy_unpack(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count);

/* Moves the contents of `from`, a chunk of the last epoch, into an empty chunk. */
void gw_chunk_inherit(gw_chunk *chunk, gw_chunk *from);

#endif
