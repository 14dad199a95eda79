/*
 * Reporting which transports a trainer's lanes got, and why not a better one, in the log and to the
 * coordinator.
 */
#ifndef GW_CLIENT_CORE_CONNECTIONS_TRANSPORTS_H
#define GW_CLIENT_CORE_CONNECTIONS_TRANSPORTS_H

#include "client/core/connections/lane.h"

typedef struct gw_transports gw_transports;

/* Returns NULL if memory ran out. free() releases the result. */
gw_transports *gw_transports_new(void);

/* Where a dial leaves the reason why it could not use shm with a server on this host. */
gw_error *gw_transports_shm_failure(gw_trainer *trainer);

/*
 * Records why the lane is on tcp. `status` is GW_OK if that is no fault. The first reason is kept,
 * unless a later one is a fault and it was not.
 */
void gw_transports_note_tcp(gw_trainer_lane *lane, gw_status status, const char *what,
                            const char *why);

/* Logs a move of the lane's rdma connection to another device or address. */
void gw_transports_note_path(gw_trainer_lane *lane);

/* For when every lane is open. Says nothing if nothing has changed. */
void gw_transports_announce(gw_trainer *trainer);

#endif
