/* Admits each announced push to the open step, parks it for a later one, or ends it as late. */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_ADMISSION_H
#define GW_SERVER_ENGINE_MODES_SYNC_ADMISSION_H

#include "server/engine/core/mode.h"

/* Ends a push whose step has closed. It is late if some chunk closed without it. */
void gw_admission_finish(gw_rank_state *rs);

/* The `announce` of gw_mode_ops. */
gw_announced gw_admission_announce(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push);

/*
 * After a step has closed: begins the next if any push is parked, and admits those that are for it.
 */
void gw_admission_unpark(gw_shard *shard);

#endif
