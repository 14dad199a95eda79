/* Servers that join a running job, are drained or die, and the epochs that follow from that. */
#ifndef GW_SERVER_COORDINATOR_CONTROL_SERVERS_H
#define GW_SERVER_COORDINATOR_CONTROL_SERVERS_H

#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/layout.h"
#include "server/coordinator/members/members.h"

typedef struct gw_coordinator gw_coordinator;

/*
 * Backups that are complete, but not yet in the stored state. A successor would not know of them,
 * so operators are not told either.
 */
typedef struct gw_fresh_backups {
    uint64_t write;          /* that will store them, or 0 if there are none */
    gw_layout_counts before; /* the job's counts without them */
} gw_fresh_backups;

typedef struct gw_moves {
    gw_fresh_backups fresh;
    bool postponed; /* the next move waits until gw_save_pins_layout() is false */
} gw_moves;

/* Gives out the partitions for the first time. */
void gw_servers_place(gw_coordinator *c);

/* A hash of the host's name, by which the layout keeps a backup off its owner's host. */
uint64_t gw_host_number(const char *host);

/* Adds a place for one more server, after the others. */
gw_status gw_servers_make_room(gw_coordinator *c, uint32_t engines, gw_error *err);

/* Gives its share to a server that has joined a running job, and has had a view without one. */
void gw_servers_welcome(gw_coordinator *c, gw_member *server);

/* Has the server's backups take over, or fails the job if some partition has none. */
void gw_servers_lose(gw_coordinator *c, gw_member *server, const char *cause);

/* Takes an operator's DRAIN. `name` is a server's index or address. */
void gw_servers_drain(gw_coordinator *c, gw_caller *caller, const char *name);

/* Makes a move that was postponed, and announces fresh backups once they are stored. */
void gw_servers_review(gw_coordinator *c);

/* The job's partitions, counting only the backups that an operator may rely on. */
gw_layout_counts gw_servers_count(const gw_coordinator *c);

/* Takes SYNCED and NO_ROOM. */
void gw_on_move(gw_coordinator *c, gw_member *server, const gw_msg *msg);

#endif
