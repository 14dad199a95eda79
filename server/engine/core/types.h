/* The engine's main types by name, so that a header can refer to them without their contents. */
#ifndef GW_SERVER_ENGINE_CORE_TYPES_H
#define GW_SERVER_ENGINE_CORE_TYPES_H

#include "server/engine/core/host.h"

typedef struct gw_engine gw_engine;         /* context.h */
typedef struct gw_shard gw_shard;           /* shard.h */
typedef struct gw_chunk gw_chunk;           /* chunk.h */
typedef struct gw_rank_state gw_rank_state; /* rank.h */
typedef struct gw_lane gw_lane;             /* lane.h */

#endif
