/*
 * Answers lookups in a table. Rows are gathered into published blocks and sent a fragment at a
 * time, and DONE follows the last.
 */
#ifndef GW_SERVER_ENGINE_REQUESTS_LOOKUPS_H
#define GW_SERVER_ENGINE_REQUESTS_LOOKUPS_H

#include "server/engine/core/types.h"

/* Turns a lookup whose ids have all arrived into the rank's pull. */
void gw_lookup_start(gw_rank_state *rs);

/* Sends the lookup's next fragment, whose block it leaves in `*hold`, or its DONE. */
void gw_lookup_serve(gw_lane *lane, gw_rank_state *rs, gw_block **hold);

#endif
