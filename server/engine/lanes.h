/*
 * An engine's incoming connections. Each starts as an unopened lane, and its first message says
 * what it is: OPEN makes it a rank's lane, FOLLOW a sender's link, and PROBE the host's.
 * gw_engine_accept() is here.
 */
#ifndef GW_SERVER_ENGINE_LANES_H
#define GW_SERVER_ENGINE_LANES_H

#include "server/engine/core/types.h"

/* Opens the lanes that waited for a view, and closes those that have stayed unopened too long. */
void gw_lanes_review(gw_engine *engine);

#endif
