/*
 * Plans which engines own and follow each partition, from the view alone.
 *
 * A partition moves in two steps. An engine is made its follower, and once that has caught up it
 * becomes the owner or the backup, and the copy that is one too many is dropped.
 */
#ifndef GW_SERVER_COORDINATOR_MEMBERS_LAYOUT_H
#define GW_SERVER_COORDINATOR_MEMBERS_LAYOUT_H

#include "common/proto/view.h"

typedef struct gw_layout_counts {
    uint32_t owned, backed; /* partitions that the server owns, and has a complete backup of */
    uint32_t copying;       /* partitions that are still being copied to it */
    uint32_t unprotected;   /* partitions that it owns, and that have no complete backup */
} gw_layout_counts;

/*
 * Takes the next step towards an even layout with this many copies, unless some copy is still being
 * made. Moves only the partitions that must move. Returns whether anything changed.
 */
bool gw_layout_advance(gw_view *view, uint32_t replicas);

/*
 * Gives the partitions of servers that have gone to their followers, and calls off every move.
 * Returns how many partitions have no copy left.
 */
uint32_t gw_layout_repair(gw_view *view);

/* Records that engine `follower` has caught up with `owner`. With UINT32_MAX for both, all have. */
void gw_layout_note_synced(gw_view *view, uint32_t owner, uint32_t follower);

/* Counts the partitions of one server, or with UINT32_MAX of all. */
gw_layout_counts gw_layout_count(const gw_view *view, uint32_t server);

#endif
