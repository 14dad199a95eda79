/*
 * The owner's record of what each follower has of each chunk, and the queues of what to send it.
 *
 * Every state of a chunk has a version of its own. A follower that has the owner's version is sent
 * the next change, and any other a full copy. That one rule serves a new backup, a partition on the
 * move, a broken link and a failover.
 */
#ifndef GW_SERVER_ENGINE_REPLICATION_FOLLOWERS_H
#define GW_SERVER_ENGINE_REPLICATION_FOLLOWERS_H

#include "server/engine/core/types.h"

enum { GW_REPLICATION_WINDOW = 16 }; /* changes and full copies that a follower has yet to answer */

/* An engine's replication state, for one epoch. */
typedef struct gw_replication {
    struct gw_backlog **backlogs; /* by engine; NULL for one that follows nothing here */
    uint32_t engine_count;
    gw_link busy;         /* backlogs whose sender may have work */
    gw_link full;         /* senders whose changes wait for room in the window */
    gw_link receivers;    /* one for each engine that this one follows */
    uint64_t changes;     /* proposed so far, in any epoch */
    uint64_t unconfirmed; /* followers that are `in_sync`, and not known to be `caught_up` */
    gw_buf draft;         /* the head that is being encoded */
} gw_replication;

/* One following engine's progress on one chunk. */
typedef struct gw_follower {
    gw_link link; /* in its backlog's queues */
    gw_chunk *chunk;
    struct gw_backlog *backlog; /* NULL if there is no such follower */
    uint64_t has;               /* a version */
    bool in_flight;             /* a change or a full copy is on its way */
    bool attached;              /* the chunk's changes wait for it */
    bool caught_up;             /* it has had the owner's version, and has been attached since */
    bool in_sync;               /* the coordinator counted on it when this epoch began */
} gw_follower;

/* What a follower will have once it answers with GOT. */
typedef struct gw_receipt {
    bool due;
    gw_follower *follower; /* NULL once its tensor is dropped */
    uint64_t version;
} gw_receipt;

/* All that this engine has to send to one that follows it. sender.c drains it. */
typedef struct gw_backlog {
    gw_engine *engine;
    gw_link busy;
    bool ready;                 /* the following engine has said what it has */
    bool promised;              /* the coordinator has been told that it has caught up */
    uint64_t lagging;           /* chunks in which it is not `caught_up` */
    gw_link urgent, background; /* gw_followers that steps wait for, and the others */
    gw_receipt receipts[GW_REPLICATION_WINDOW];
} gw_backlog;

void gw_replication_init(gw_replication *replication);

/* Has the backlog's sender look for work. */
void gw_backlog_wake(gw_backlog *backlog);

/*
 * Queues the follower if it lacks the chunk's version or proposal. Call it when either side moves.
 */
void gw_follower_review(gw_follower *follower);

/*
 * Starts tracking a follower. Until it is caught up, changes wait for it only if the coordinator
 * counts on it.
 */
void gw_follower_attach(gw_follower *follower);

void gw_follower_detach(gw_follower *follower);

/*
 * Forgets what was in flight on a lost connection. A follower that the coordinator does not count
 * on holds nothing back while it is away.
 */
void gw_follower_disconnect(gw_follower *follower);

#endif
