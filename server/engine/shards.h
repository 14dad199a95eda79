/* Makes and frees shards, with every layer's state for them. */
#ifndef GW_SERVER_ENGINE_SHARDS_H
#define GW_SERVER_ENGINE_SHARDS_H

#include "server/engine/core/types.h"

/* Forgets all that a rank has under way on a shard, when another process takes the rank. */
void gw_rank_state_reset(gw_rank_state *rs);

/* Takes NULL, and a shard that is only partly made. */
void gw_shard_free(gw_shard *shard);

/*
 * Makes the shard of the chunks that the view has this engine own, or with `backup` follow. `*out`
 * is left alone if there are none.
 */
gw_status gw_shard_create(gw_engine *engine, const gw_declaration *create, bool backup,
                          gw_shard **out, gw_error *err);

/* Takes the options that the first declaration of a restored tensor may change. */
gw_status gw_shard_amend(gw_shard *shard, const gw_options *options, gw_error *err);

/* Finds the open step of an owned shard whose chunks have come from the last epoch. */
void gw_shard_recover(gw_shard *shard);

#endif
