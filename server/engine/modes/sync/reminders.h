/*
 * Tells a trainer, with AWAITED, that a step waits for it.
 *
 * A replacement joins each tensor above its open step, so it can land one iteration further on in
 * one tensor than in another. It then waits in the first for trainers that wait for it in the
 * second. AWAITED lets it see that, and its SKIP ends the deadlock. Once any tensor has a quorum,
 * any trainer can land so, and a tensor without one may then be the second.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_REMINDERS_H
#define GW_SERVER_ENGINE_MODES_SYNC_REMINDERS_H

#include "server/engine/core/types.h"

/* Reminds the rank, once a step, if the open step waits for it and it could be out of step. */
void gw_remind_rank(gw_rank_state *rs);

/* Whether the rank has a push that is parked or admitted. */
bool gw_rank_is_pushing(const gw_rank_state *rs);

/* Reminds the ranks that should give way to the open step's pushers. */
void gw_remind_step(gw_shard *shard);

/* Reminds at once after a push that may leave only replacements to wait for. Ticks do the rest. */
void gw_remind_after_push(const gw_rank_state *rs);

/* Reminds a rank anew of every step that waits for it, as its last lane may have lost AWAITED. */
void gw_remind_new_lane(const gw_lane *lane);

/*
 * Reminds for every step that has waited a tick. That is repeated with each report, since a trainer
 * may not have declared the tensor yet.
 */
void gw_reminders_tick(gw_engine *engine);

#endif
