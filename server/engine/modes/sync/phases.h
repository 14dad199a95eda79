/*
 * Steps in two phases, which gw_stage() asks for. A chunk that has every gradient is prepared,
 * which adds its mean's squares to the shard's. Once all are, the pushers get STAGED with that
 * norm, and the chunks apply or abort the step on their DECIDE.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_PHASES_H
#define GW_SERVER_ENGINE_MODES_SYNC_PHASES_H

#include "server/engine/core/types.h"

/* Sends STAGED for a staged push, once, when every chunk is prepared or the push has ended. */
void gw_phases_tell_staged(gw_rank_state *rs);

/* Ends a synchronous push. A staged one gets its DONE only when it has also sent DECIDE. */
void gw_phases_finish_push(gw_rank_state *rs);

/* Adds a prepared chunk to the shard's count and norm. */
void gw_phases_count_prepared(gw_chunk *chunk);

/* Prepares a chunk that has every gradient, and whose followers have agreed. */
void gw_phases_prepare(gw_chunk *chunk);

/* Whether that step is open, prepared in every chunk, and not yet decided. */
bool gw_phases_is_staged(const gw_shard *shard, uint64_t step);

/* Whether the open step awaits no further decision. */
bool gw_phases_is_resolved(const gw_shard *shard);

/* Resolves a prepared step once every rank that matters has decided, and no write locks it. */
void gw_phases_review(gw_shard *shard);

/* Ends a deadlock over a prepared step's decision, after dead_after. */
void gw_phases_tick(gw_shard *shard);

/* Handles DECIDE. Returns false for a breach of protocol. */
bool gw_on_decide(gw_lane *lane, gw_rank_state *rs, const gw_decide_body *decide);

#endif
