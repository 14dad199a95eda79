/*
 * Answers JOIN: a member that redials gets its place back, and a new process gets a rank or a
 * server's place, waits for one, or is refused.
 */
#ifndef GW_SERVER_COORDINATOR_CONTROL_ADMISSION_H
#define GW_SERVER_COORDINATOR_CONTROL_ADMISSION_H

#include "server/coordinator/members/callers.h"

typedef struct gw_coordinator gw_coordinator;

/*
 * For a caller that wants a rank. If the rank is held, the caller waits until the holder has either
 * answered a later heartbeat, or been evicted.
 */
void gw_admission_review_trainer(gw_coordinator *c, gw_caller *caller);

/*
 * Admits a new server, unless that would discard a checkpoint that a trainer asked for. It then
 * goes in as soon as that one is written, ahead of any that are queued.
 */
void gw_admission_review_server(gw_coordinator *c, gw_caller *caller);

/*
 * For mode=rounds, where dead_after is long: evicts each site that has lost its connection and does
 * not redial, if a new process wants its rank.
 */
void gw_admission_evict_restarted(gw_coordinator *c);

void gw_on_join(gw_coordinator *c, gw_caller *caller, const gw_join *join);

#endif
