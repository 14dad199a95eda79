/*
 * Chooses a synchronous step's hyperparameters from those that its ranks bring, and aborts the step
 * if they disagree.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_AGREEMENT_H
#define GW_SERVER_ENGINE_MODES_SYNC_AGREEMENT_H

#include "server/engine/modes/sync/step.h"

/*
 * Aborts the open step, with a message that says what two ranks have. Every engine sees every push
 * before it closes a chunk, so all of them abort the same step.
 */
void gw_step_conflict(gw_shard *shard, uint32_t first, const char *first_has, uint32_t rank,
                      const char *it_has);

/*
 * Offers a rank's hyperparameters. Ranks that are in step must agree. If there is none, the lowest
 * of the others decides, since that does not depend on the order in which each engine hears them.
 */
void gw_step_offer_hyper(gw_shard *shard, uint32_t rank, gw_precedence precedence,
                         const gw_hyper *hyper);

#endif
