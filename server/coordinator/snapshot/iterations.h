/*
 * What the trainers have said about the ends of their iterations, so that a snapshot can be taken
 * between two. The trainers' side is in client/core/steps/iterations.h.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_ITERATIONS_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_ITERATIONS_H

#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

/* A rank's latest ITERATION. It outlives the process that sent it. */
typedef struct gw_last_iteration {
    gw_buf steps; /* of gw_iteration_step */
    uint64_t pause, due, repeats;
    bool in_step, exhaustive;
} gw_last_iteration;

typedef struct gw_iteration_ends {
    gw_job *job;
    gw_members *members;
    gw_catalog *catalog;

    gw_last_iteration *ranks;
    bool closed_last; /* the last trainer to leave did so with gw_close() */
} gw_iteration_ends;

/* False if memory ran out. gw_iteration_ends_free() must follow either way. */
bool gw_iteration_ends_init(gw_iteration_ends *ends);

void gw_iteration_ends_free(gw_iteration_ends *ends);

/* Takes ITERATION. Returns the step of a periodic checkpoint that falls due at this end, or 0. */
uint64_t gw_iterations_take(gw_iteration_ends *ends, gw_member *trainer,
                            const gw_iteration_end *end);

/* The trainer has closed or died. */
void gw_iterations_note_departure(gw_iteration_ends *ends, const gw_member *trainer);

/* Whether a trainer has said that it ended an iteration at the frozen engines' steps. */
bool gw_iterations_confirm(const gw_iteration_ends *ends);

/* Whether a trainer would end an iteration at those steps, if it went on as it last reported. */
bool gw_iterations_predict(const gw_iteration_ends *ends);

bool gw_iterations_any_paused(const gw_iteration_ends *ends);

/* Tells all trainers where to pause. With `release`, those that have paused go on. */
void gw_iterations_wish(gw_iteration_ends *ends, gw_pause_wish wish, bool release);

/*
 * Lets go the paused trainers that no checkpoint needs. A periodic checkpoint that is due keeps its
 * trainers waiting even while the save before it is being written.
 */
void gw_iterations_release_unneeded(gw_iteration_ends *ends, bool snapshotting, bool periodic_due);

#endif
