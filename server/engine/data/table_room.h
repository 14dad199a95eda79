/* How far a table may grow, under its own max_memory and under the engine's limits. */
#ifndef GW_SERVER_ENGINE_DATA_TABLE_ROOM_H
#define GW_SERVER_ENGINE_DATA_TABLE_ROOM_H

#include "server/engine/core/types.h"

/* The bytes that the table may grow by. If fewer than `wanted`, its `trouble` says why. */
uint64_t gw_table_room(gw_shard *shard, uint64_t wanted);

bool gw_table_may_grow(gw_shard *shard, uint64_t copied);

/* False if a write to the bucket must wait until a snapshot releases memory. */
bool gw_chunk_may_write_rows(gw_chunk *chunk);

#endif
