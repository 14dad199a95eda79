/*
 * A new epoch: partitions have moved, and every engine has forgotten its open steps. The trainer
 * dials the new owners, tells them where it stands in each tensor, and starts every running
 * transfer over. Chunks know which pushes they have, so none counts twice.
 */
#ifndef GW_CLIENT_CORE_REROUTE_H
#define GW_CLIENT_CORE_REROUTE_H

#include "client/core/connections/lane.h"

/* Takes an encoded view, which may be the trainer's first. */
gw_status gw_trainer_reroute(gw_trainer *trainer, gw_bytes view, gw_error *err);

/* Answers an engine's HOLD with a RESUME for each of its tensors. */
void gw_lane_resume(gw_trainer_lane *lane);

#endif
