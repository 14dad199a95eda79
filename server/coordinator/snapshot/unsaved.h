/*
 * State that only the trainers have, such as that of an optimizer which runs on them. Once a job
 * has any, a checkpoint is whole only at steps for which some trainer has said, with FLUSHED, that
 * the servers have that state too. The trainers' side is in client/core/steps/unsaved.h.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_UNSAVED_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_UNSAVED_H

#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

typedef struct gw_unsaved_state {
    gw_job *job;
    gw_members *members;
    gw_catalog *catalog;

    char names[256]; /* describes the state, for messages; empty if there is none */
    gw_buf *flushed; /* by rank: a uint64_t for each tensor, its step in the last FLUSHED */
} gw_unsaved_state;

/* False if memory ran out. gw_unsaved_state_free() must follow either way. */
bool gw_unsaved_state_init(gw_unsaved_state *unsaved);

void gw_unsaved_state_free(gw_unsaved_state *unsaved);

/* Takes UNSAVED, with which a trainer says that it has such state. */
void gw_on_unsaved(gw_unsaved_state *unsaved, gw_member *trainer, const gw_save *notice);

/* Takes FLUSHED. False if the list is malformed. */
bool gw_on_flushed(gw_unsaved_state *unsaved, gw_member *trainer, gw_bytes steps);

/* Whether the servers lack some of that state at the frozen engines' steps. */
bool gw_unsaved_lacking(const gw_unsaved_state *unsaved);

#endif
