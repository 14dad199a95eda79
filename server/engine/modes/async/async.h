/*
 * Asynchronous steps, as the rest of the engine sees them. Each push is applied on its own, exactly
 * once in every chunk.
 */
#ifndef GW_SERVER_ENGINE_MODES_ASYNC_ASYNC_H
#define GW_SERVER_ENGINE_MODES_ASYNC_ASYNC_H

#include "server/engine/core/mode.h"

extern const gw_mode_ops gw_async_ops;

/* The bytes that gw_async_attach() takes. */
size_t gw_async_shard_bytes(const gw_engine *engine);

/* Gives a shard its `async`, and its ranks their clocks. Returns false if memory ran out. */
bool gw_async_attach(gw_shard *shard);

/* The bytes that gw_async_equip() takes for each chunk of a tensor with these options. */
size_t gw_async_chunk_bytes(const gw_engine *engine, const gw_options *options);

/* Gives every chunk its `async` and `applied` if the shard has mode=async, or takes them away. */
gw_status gw_async_equip(gw_shard *shard, gw_error *err);

/* The ranks' clocks must have been reset. */
void gw_async_detach(gw_shard *shard);

/*
 * When an epoch begins: forgets the pushes that a chunk had taken but not applied, which will be
 * sent again, and puts the shard at its furthest chunk's step.
 */
void gw_async_recover(gw_shard *shard);

#endif
