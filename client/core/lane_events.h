/* Where the events of a lane's connection enter the trainer. */
#ifndef GW_CLIENT_CORE_LANE_EVENTS_H
#define GW_CLIENT_CORE_LANE_EVENTS_H

#include "common/proto/conn.h"

/* The connection's owner is its gw_trainer_lane. */
extern const gw_conn_events gw_lane_events;

#endif
