/*
 * The writes that trainers have under way, and those that they never finished.
 *
 * A write reaches the engines in many pieces, and no engine can tell whether the others got theirs.
 * So a trainer reports to the coordinator before the first and after the last. What is known here
 * is in the log, and outlasts steps, moves of partitions and the loss of servers.
 */
#ifndef GW_SERVER_COORDINATOR_TENSORS_WRITES_H
#define GW_SERVER_COORDINATOR_TENSORS_WRITES_H

#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

/* Takes a WRITING. Returns false for a breach of protocol. */
bool gw_on_writing(gw_catalog *catalog, gw_member *trainer, const gw_writing *writing);

/* The rank will finish none of its writes, so their tensors count as half written. */
void gw_writes_abandon(gw_catalog *catalog, uint32_t rank);

/*
 * Tables have no locks on the engines. Instead, a snapshot holds back new writes of rows, and waits
 * until none is under way.
 */
void gw_writes_hold_rows(gw_catalog *catalog, bool hold);
bool gw_writes_rows_under_way(const gw_catalog *catalog);

#endif
