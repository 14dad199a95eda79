/* Finds an engine's shards by tensor id. declarations.c adds and removes them. */
#ifndef GW_SERVER_ENGINE_CORE_TENSORS_H
#define GW_SERVER_ENGINE_CORE_TENSORS_H

#include "server/engine/core/types.h"

typedef struct gw_tensor_state {
    gw_declaration *declared; /* with its name behind it; NULL if there is no such tensor */
    gw_shard *shards[2];      /* the owned and the backup shard, each NULL if it has no chunks */
} gw_tensor_state;

/* Every tensor's state, by id. Some may be unused. */
gw_tensor_state *gw_tensor_states(const gw_engine *engine, size_t *count);

/* NULL if there is no such tensor. */
gw_tensor_state *gw_tensor_state_find(const gw_engine *engine, uint32_t tensor);

/* The shard that this engine owns of a tensor, or NULL. */
gw_shard *gw_shard_find(const gw_engine *engine, uint32_t tensor);

#endif
