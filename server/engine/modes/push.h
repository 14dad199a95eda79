/*
 * What a push is in both synchronous and asynchronous steps: its checks, its answer, and reading
 * its gradient in place.
 */
#ifndef GW_SERVER_ENGINE_MODES_PUSH_H
#define GW_SERVER_ENGINE_MODES_PUSH_H

#include "server/engine/core/types.h"

/* Checks the fields of a PUSH or DECIDE, other than its step. */
bool gw_push_plausible(const gw_shard *shard, const gw_push_body *push);
bool gw_decide_plausible(const gw_shard *shard, const gw_decide_body *decide);

/*
 * The hyperparameters that a rank starts from. Under mode=async all initial members get the same,
 * however late their first push is.
 */
const gw_hyper *gw_rank_first_hyper(const gw_rank_state *rs);

/* Copies a push's hyperparameters to `rs->hyper`. Returns false if the engine broke. */
bool gw_rank_keep_hyper(gw_rank_state *rs, const gw_hyper *hyper);

/*
 * For a rank's first push in this epoch, which may be a repeat. Sets its status from the chunks'
 * last-push records, and returns the number of chunks that have counted it already.
 */
uint32_t gw_push_recall(gw_rank_state *rs);

/*
 * Ends the rank's push, or its write of rows, and answers with DONE if it still has a lane.
 * `conflict` explains GW_ERR_MISMATCH, and may be NULL.
 */
void gw_push_finish(gw_rank_state *rs, const char *conflict);

#endif
