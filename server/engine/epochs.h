/*
 * Epochs. When partitions move, an engine closes every connection and forgets its open steps. It is
 * then `recovering`, and suspends new lanes until each trainer has said where it stands and each
 * in-sync follower has caught up. A new owner may have a change that no other copy has, and must
 * not publish that.
 */
#ifndef GW_SERVER_ENGINE_EPOCHS_H
#define GW_SERVER_ENGINE_EPOCHS_H

#include "server/engine/core/types.h"

/* Closes every opened lane and every link to another engine. */
void gw_epoch_end(gw_engine *engine);

/* Moves to the view's epoch. A job that has no tensors yet has nothing to recover. */
void gw_epoch_begin(gw_engine *engine);

/* Sends OPENED, after which the lane may make requests. */
void gw_lane_release(gw_lane *lane);

/* Ends the recovery if nothing more is awaited. */
void gw_epoch_review(gw_engine *engine);

/*
 * Handles RESUME, in which a trainer says where it stands in one tensor. A staged push is announced
 * again that way, with no op, since it needs no second STAGED. Returns false for a breach of
 * protocol.
 */
bool gw_on_resume(gw_lane *lane, gw_rank_state *rs, const gw_push_body *resume);

/* Handles RESUMED, which follows a trainer's last RESUME. */
void gw_on_resumed(gw_lane *lane);

#endif
