/*
 * Closes rounds, under mode=rounds. A site says when its whole model is uploaded, so one decision
 * here holds for every tensor on every engine.
 */
#ifndef GW_SERVER_COORDINATOR_SYNC_ROUNDS_H
#define GW_SERVER_COORDINATOR_SYNC_ROUNDS_H

#include "common/base/clock.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/sync/barriers.h"
#include "server/coordinator/tensors/catalog.h"

typedef enum { GW_SITE_IDLE, GW_SITE_SENDING, GW_SITE_WHOLE, GW_SITE_FAILED } gw_site_upload;

/* A rank's part in the rounds. An upload that is whole counts even if its process then dies. */
typedef struct gw_round_site {
    gw_site_upload upload; /* for the open round */
    double weight;
    bool gone;    /* it has been away for all of the open round, which does not wait for it */
    bool counted; /* in the last round to close */
    double counted_weight;
    uint64_t rounds; /* how many rounds have counted it */
} gw_round_site;

typedef struct gw_round_state {
    gw_job *job;
    gw_members *members;
    gw_catalog *catalog;
    gw_barriers *barriers;

    gw_round_site *sites; /* by rank */
    uint64_t open;        /* the number of the open round */
    bool begun;           /* some site has begun to upload for it */
    bool has_closed;      /* this job has closed a round */
    gw_time opened;
    gw_time since;      /* the start of the present wait: for uploads, or for the engines */
    uint32_t unapplied; /* engines that have yet to apply the last round to close */
    gw_buf counted;     /* that round's gw_counted */
} gw_round_state;

/* Where the sites stand in the open round. */
typedef struct gw_round_census {
    uint32_t whole;    /* have finished their upload, and add to the quorum */
    uint32_t useless;  /* have finished, but failed or have no weight */
    gw_ranks active;   /* are alive, and have yet to finish */
    gw_ranks expected; /* have yet to finish, and may be starting or restarting */
} gw_round_census;

/* False if memory ran out. gw_round_state_free() must follow either way. */
bool gw_round_state_init(gw_round_state *rounds);

void gw_round_state_free(gw_round_state *rounds);

/* Tells a new member which round is open. Does nothing under another mode. */
void gw_rounds_greet(gw_round_state *rounds, gw_member *m);

/* Whether the job has a quorum of sites, and so need not wait for this member to join. */
bool gw_rounds_can_start_without(const gw_round_state *rounds, const gw_member *m);

/* Takes UPLOAD, UPLOADED and APPLIED. False for a breach of protocol. */
bool gw_rounds_message(gw_round_state *rounds, gw_member *m, const gw_msg *msg);

gw_round_census gw_rounds_census(const gw_round_state *rounds);

/*
 * Closes the open round if it is due. Rounds and checkpoints take turns, so none closes while a
 * snapshot is wanted or being taken.
 */
void gw_rounds_review(gw_round_state *rounds, bool snapshot_pending);

#endif
