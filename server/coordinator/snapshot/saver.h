/*
 * The attempt to save the checkpoint at the head of the queue: its phase, and the ways in which it
 * ends. timing.h decides when its snapshot is taken, commit.h has that written, and driver.h moves
 * it from phase to phase. The engines' side is in server/engine/snapshot.h.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_SAVER_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_SAVER_H

#include "common/base/clock.h"
#include "server/checkpoint/files.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/iterations.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/unsaved.h"
#include "server/coordinator/tensors/catalog.h"

typedef enum {
    GW_SAVE_IDLE,
    GW_SAVE_DRAFTING,     /* the host makes a draft */
    GW_SAVE_FREEZING,     /* the engines stop closing steps, and say where each tensor stands */
    GW_SAVE_SNAPSHOTTING, /* they bring every chunk to the chosen step, and hold its values */
    GW_SAVE_WRITING,      /* they write their files, while training goes on */
    GW_SAVE_COMMITTING,   /* the host writes the manifest, and gives the directory its name */
    GW_SAVE_DISCARDING    /* the host removes the draft */
} gw_save_phase;

typedef struct gw_saver {
    gw_job *job;
    gw_members *members;
    gw_catalog *catalog;
    gw_contents *contents;
    gw_attachments *attachments;
    gw_iteration_ends *ends;
    gw_unsaved_state *unsaved;
    gw_save_queue *queue;

    gw_save_phase phase;
    uint64_t id;         /* counts FREEZEs, so that answers to an earlier one are ignored */
    uint32_t unanswered; /* engines, in this phase */
    gw_time since;
    gw_time progressed; /* when an engine last reported that it had written more */
    gw_error error;     /* the attempt's first */
    bool again;         /* the request is tried again once this attempt has been discarded */
    bool needless;      /* the attempt is discarded because there is nothing to save */
    char draft[PATH_MAX];
    char last[PATH_MAX]; /* the last checkpoint that was committed, in any directory */

    /* timing.c */
    bool seeking;       /* in GW_SAVE_FREEZING: steps go on until a trainer ends an iteration */
    gw_time sought;     /* since when the attempt has looked for an iteration's end */
    gw_time next_look;  /* when it freezes the engines again, if no trainer has paused */
    bool mid_iteration; /* the snapshot has an iteration half applied */
    bool lacking;       /* it lacks state that only the trainers have */
    bool step_was_torn; /* a snapshot has closed a step with part of a dead trainer's gradient */

    /* commit.c */
    gw_manifest manifest;
    uint64_t digest;       /* of that manifest */
    uint64_t commit_write; /* the write of the state that the commit waits for, or 0 */
    bool recalling;        /* the host looks whether the last coordinator had committed it */
} gw_saver;

static inline bool gw_saver_is_with_engines(const gw_saver *saver)
{
    return saver->phase >= GW_SAVE_FREEZING && saver->phase <= GW_SAVE_WRITING;
}

/* Every change of phase goes through here, since the catalog must keep entries during a save. */
void gw_saver_set_phase(gw_saver *saver, gw_save_phase phase);

/* Begins a phase, and starts its clock and its count of answers. */
void gw_saver_enter(gw_saver *saver, gw_save_phase phase);

/* Once the job is ending, the engines are told that any checkpoint is its last. */
void gw_saver_tell_engines(gw_saver *saver, gw_msg_type type, const char *text, gw_bytes list);

/* Lets the engines close steps again, up to the next periodic checkpoint. */
void gw_saver_thaw(gw_saver *saver);

/* The id of the checkpoint that is being saved, for its manifest. */
uint64_t gw_saver_checkpoint_id(const gw_saver *saver);

/* Whether the request only stops the engines between two iterations, and writes nothing. */
bool gw_saver_only_halts(const gw_saver *saver);

bool gw_saver_in_checkpoint_dir(const gw_saver *saver);

/* Frees what the attempt holds, and leaves its request in the queue. */
void gw_saver_reset(gw_saver *saver);

/* Answers the request, once the host has committed the checkpoint as `path` or discarded it. */
void gw_saver_finish(gw_saver *saver, const char *path);

/* Records the attempt's first error, and lets steps go on. */
void gw_saver_note_error(gw_saver *saver, gw_status status, const char *text);

/*
 * Has the draft removed. A halt has none, and just leaves the queue: control/grace.c
 * asks for it again if the job still needs it.
 */
void gw_saver_discard(gw_saver *saver);

void gw_saver_give_up(gw_saver *saver, gw_status status, const char *why);

/* If the engines are at work on a save, starts it over with whatever engines there are by then. */
void gw_saver_restart(gw_saver *saver);

/*
 * After a takeover. What the last coordinator asked of the file system may or may not have
 * happened.
 */
void gw_saver_recover(gw_saver *saver);

#endif
