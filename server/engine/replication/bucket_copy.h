/* Full copies of a table's buckets, which are sent as their pages. */
#ifndef GW_SERVER_ENGINE_REPLICATION_BUCKET_COPY_H
#define GW_SERVER_ENGINE_REPLICATION_BUCKET_COPY_H

#include "server/engine/core/types.h"

/* Appends the bucket's pages to `blocks`. The caller must hold them before the bucket changes. */
void gw_chunk_pack_bucket(gw_chunk *chunk, gw_codec *head, gw_buf *blocks);

/* Replaces the bucket with a full copy. Returns false if that is malformed, or the engine broke. */
bool gw_chunk_unpack_bucket(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count);

/* Swaps the chunk's empty bucket for that of `from`. */
void gw_chunk_inherit_bucket(gw_chunk *chunk, gw_chunk *from);

#endif
