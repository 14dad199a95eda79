/*
 * Write locks. A tensor is spread over engines, and a write must fall on the same side of a
 * snapshot, or of the end of a staged step, on all of them. So a trainer locks every shard, writes
 * only if it has got every lock, and then unlocks. Writers do not exclude each other.
 *
 * A lock taken while staged keeps that step open, and any other keeps the engine from freezing for
 * a snapshot. Under rule=average a snapshot includes a staged step's writes, so there a lock taken
 * while staged does both.
 */
#ifndef GW_SERVER_ENGINE_REQUESTS_LOCKS_H
#define GW_SERVER_ENGINE_REQUESTS_LOCKS_H

#include "server/engine/core/rank.h"

void gw_lock_set(gw_rank_state *rs, gw_lock lock);

/*
 * Takes the lock that a STORE asks for. Fails with GW_ERR_LATE if its staged step has ended, and
 * with GW_ERR_BUSY if a snapshot has come first.
 */
gw_status gw_lock_take(gw_rank_state *rs, const gw_store_body *request);

/*
 * Handles a STORE on a suspended lane, which restores a lock that the new epoch forgot. It needs no
 * check, since no step or snapshot can have passed while the engine was recovering.
 */
bool gw_on_relock(gw_lane *lane, gw_rank_state *rs, const gw_store_body *request);

#endif
