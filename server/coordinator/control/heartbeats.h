/* Sends heartbeats, and evicts the members that have fallen silent. */
#ifndef GW_SERVER_COORDINATOR_CONTROL_HEARTBEATS_H
#define GW_SERVER_COORDINATOR_CONTROL_HEARTBEATS_H

typedef struct gw_coordinator gw_coordinator;

void gw_heartbeats_tick(gw_coordinator *c);

#endif
