/* Barriers: who takes part in one, and the numbers that an all-reduce brings to it. */
#ifndef GW_SERVER_COORDINATOR_SYNC_BARRIERS_H
#define GW_SERVER_COORDINATOR_SYNC_BARRIERS_H

#include "common/base/clock.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"

typedef struct gw_barrier_rank {
    /* From the rank's last BARRIER. */
    uint64_t digest, steps;
    gw_reduction reduction;
    gw_buf numbers;

    /* Under mode=rounds: where the site is in its program, so that its calls can be matched. */
    bool late; /* it joined a running job, and has yet to meet the others in a barrier */
    uint64_t first_counted; /* 1 + the first round that counted an upload of this process, or 0 */
    uint64_t uploaded;      /* 1 + the round of its latest upload, counted or not, or 0 */
    uint64_t barriers;      /* entered since that upload began */
} gw_barrier_rank;

/* An initial rank that has closed, and its synchronous pushes since the last barrier. */
typedef struct gw_closed_rank {
    uint32_t rank;
    uint64_t steps;
} gw_closed_rank;

typedef struct gw_barriers {
    gw_job *job;
    gw_members *members;

    gw_barrier_rank *ranks;
    gw_time since; /* when a rank last entered the barrier */
    bool uneven;   /* a trainer has left or joined since the last barrier */
    gw_closed_rank furthest_closed;
} gw_barriers;

/* False if memory ran out. gw_barriers_free() must follow either way. */
bool gw_barriers_init(gw_barriers *barriers);

void gw_barriers_free(gw_barriers *barriers);

/* Under mode=rounds: a new process has taken the site's rank. */
void gw_barrier_note_site(gw_barriers *barriers, const gw_member *site);

/* The site has begun an upload for this round. */
void gw_barrier_note_upload(gw_barriers *barriers, const gw_member *site, uint64_t round);

/* This round has counted an upload of the site's rank, perhaps one of its previous process. */
void gw_barrier_note_counted(gw_barriers *barriers, const gw_member *site, uint64_t round);

/* Whether a barrier cannot be released until this trainer enters it. */
bool gw_barrier_awaits(const gw_barriers *barriers, const gw_member *trainer);

/* For a trainer that has closed cleanly, with the `steps` that its next BARRIER would have had. */
void gw_barrier_note_close(gw_barriers *barriers, gw_member *trainer, uint64_t steps);

/* Takes BARRIER. False for a breach of protocol. */
bool gw_on_barrier(gw_barriers *barriers, gw_member *trainer, const gw_barrier_body *barrier);

/* Releases the barrier if everyone who must be in it is. */
void gw_barrier_review(gw_barriers *barriers);

#endif
