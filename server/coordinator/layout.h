/* Which engines own and follow each partition. These are functions of the view alone. */
#ifndef GW_SERVER_COORDINATOR_LAYOUT_H
#define GW_SERVER_COORDINATOR_LAYOUT_H

#include "common/proto/view.h"

/*
 * Takes the next step towards an even layout with this many copies, unless some copy is still being
 * made. It moves only the partitions that must move. Returns whether anything changed.
 */
bool gw_layout_advance(gw_view *view, uint32_t replicas);

/*
 * Gives the partitions of servers that have gone to their followers, and calls off every move.
 * Returns how many partitions have no copy left.
 */
uint32_t gw_layout_repair(gw_view *view);

/* The follower has caught up with the owner. With UINT32_MAX for both, every one has. */
void gw_layout_note_synced(gw_view *view, uint32_t owner, uint32_t follower);

typedef struct gw_layout_counts {
    uint32_t owned, backed; /* by the server */
    uint32_t copying;       /* to it */
    uint32_t unprotected;   /* of those that it owns */
} gw_layout_counts;

/* With UINT32_MAX, of all servers. */
gw_layout_counts gw_layout_count(const gw_view *view, uint32_t server);

#endif
