/*
 * Keeping lanes connected: dialling, noticing silence, redialling, and trying again for rdma after
 * a fallback. A lane that stays down for too long makes the trainer give up.
 */
#ifndef GW_CLIENT_CORE_CONNECTIONS_DIAL_H
#define GW_CLIENT_CORE_CONNECTIONS_DIAL_H

#include "client/core/connections/lane.h"

/* Makes a lane for each engine of the view, and dials those that own a partition. */
gw_status gw_lanes_start(gw_trainer *trainer, gw_error *err);

/* Closes every lane and dials it again. */
void gw_lanes_reopen(gw_trainer *trainer);
void gw_lanes_tick(gw_trainer *trainer);

/* Drops the lane's connection, for the reason given, and dials another. */
void gw_lane_redial(gw_trainer_lane *lane, const char *why);

/* Records that the engine has sent a valid message, which ends a run of failures. */
void gw_lane_note_working(gw_trainer_lane *lane);

#endif
