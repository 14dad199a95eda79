/* The state that trainers attach with gw_attach(), and which of it goes into a checkpoint. */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_ATTACHMENTS_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_ATTACHMENTS_H

#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/tensors/catalog.h"

enum { GW_ATTACHED_HISTORY = 4 };

/* A trainer's own state, as it was after the push that took a tensor to `step`. */
typedef struct gw_attachment {
    uint64_t step;
    gw_buf bytes;
    bool present;
    uint32_t tensor; /* 1 + that tensor; with 0, `step` is the job's */
} gw_attachment;

typedef struct gw_rank_attachments {
    /* Newest first. A trainer may have queued pushes beyond the step that gets saved. */
    gw_attachment history[GW_ATTACHED_HISTORY];
    gw_attachment to_save;
    bool awaited; /* the trainer may yet attach state for the checkpoint being saved */
} gw_rank_attachments;

typedef struct gw_attachments {
    gw_job *job;
    gw_members *members;
    gw_catalog *catalog;
    gw_contents *contents;

    gw_rank_attachments *ranks;
} gw_attachments;

/* False if memory ran out. gw_attachments_free() must follow either way. */
bool gw_attachments_init(gw_attachments *attachments);

void gw_attachments_free(gw_attachments *attachments);

/* Takes ATTACH. */
void gw_on_attach(gw_attachments *attachments, gw_member *trainer, const gw_save *attach);

/*
 * Picks each rank's state for the snapshot of save `id`. A trainer attaches after its step has
 * closed, so its state may trail the snapshot: it is sent SETTLE, and awaited until it answers.
 * Asynchronous steps have no such moment, and the state is taken as it stands.
 */
void gw_attachments_choose(gw_attachments *attachments, uint64_t id);

/* Whether some trainer may yet attach state that belongs in the checkpoint. */
bool gw_attachments_awaited(const gw_attachments *attachments);

/* The trainer has answered SETTLE, or has gone. */
void gw_attachments_settle(gw_attachments *attachments, uint32_t rank);

void gw_attachments_settle_all(gw_attachments *attachments);

/* Whether a trainer died, or was stopped, before it could attach the state of this iteration. */
bool gw_attachments_lost(const gw_attachments *attachments);

#endif
