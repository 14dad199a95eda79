/*
 * The follower's end of the link to one owner. It dials, lists the versions that it has, and
 * applies the changes and full copies that arrive to its backup shards.
 */
#ifndef GW_SERVER_ENGINE_REPLICATION_RECEIVER_H
#define GW_SERVER_ENGINE_REPLICATION_RECEIVER_H

#include "server/engine/core/types.h"

/* Pings, redials, and breaks the engine if an owner stays out of reach. */
void gw_receivers_tick(gw_engine *engine);

/* Dials each engine that this one follows. Returns false if memory ran out. */
bool gw_receivers_open(gw_engine *engine);

void gw_receivers_close(gw_engine *engine);

#endif
