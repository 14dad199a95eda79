/* What the files that decide when a checkpoint is taken, and what goes into it, share. */
#ifndef GW_SERVER_COORDINATOR_SAVING_H
#define GW_SERVER_COORDINATOR_SAVING_H

#include "server/coordinator/state.h"

/* Runs the statement that follows for each tensor in the catalog. */
#define GW_EACH_ENTRY(entry, c)                                                                    \
    for (gw_entry * (entry) = gw_entry_from(c, 0); entry;                                          \
         (entry) = gw_entry_from(c, (entry)->id + 1))

static inline gw_entry *gw_entry_from(const gw_coordinator *c, size_t id)
{
    while (id < gw_entry_count(c) && !gw_entry_at(c, id))
        id++;
    return gw_entry_at(c, id);
}

static inline bool gw_entry_is_async(const gw_entry *entry)
{
    return entry->spec.options.mode == GW_MODE_ASYNC;
}

/*
 * Whether its step tells where in an iteration a cut lies. A mean takes steps before it has values
 * to save, and a trainer's attached state may name one of those.
 */
static inline bool gw_entry_places_snapshot(const gw_entry *entry)
{
    return !gw_entry_is_async(entry) && !gw_spec_is_scratch(&entry->spec) &&
           (entry->in_snapshot || (entry->state == GW_MADE && entry->snapshot.step));
}

static inline void gw_entry_set_training(gw_coordinator *c, gw_entry *entry, bool training)
{
    if (entry->training != training)
        gw_entry_changed(c, entry);
    entry->training = training;
}

/* The job has an outcome, and waits only for its last checkpoint. */
static inline bool gw_job_is_ending(const gw_coordinator *c)
{
    return c->saver.stop_cause;
}

/* The request that is being served. */
static inline gw_save_request *gw_save_current(const gw_coordinator *c)
{
    return GW_OWNER(c->saver.requests.next, gw_save_request, link);
}

/* save_requests.c */
/* A trainer has paused at this step for a periodic checkpoint, which another may have asked for. */
void gw_saver_due(gw_coordinator *c, uint64_t step);
/* Lets steps go on to the next periodic checkpoint, if the current request is for one. */
void gw_save_pass_gate(gw_coordinator *c);
/* Tells a trainer that the step of its checkpoint is held, so that it may go on. */
void gw_save_release_asker(gw_coordinator *c);
/* Takes the request off the queue. `text` is the checkpoint's path, or what went wrong. */
void gw_save_answer_current(gw_coordinator *c, gw_status status, const char *text);
void gw_save_requests_free(gw_saver *saver);

/* saver.c */
/* Another request is waiting, so the checkpoint under way is written at full speed. */
void gw_saver_hasten(gw_coordinator *c);
/* The id of the checkpoint that is being saved, for its manifest. */
uint64_t gw_saver_checkpoint_id(const gw_coordinator *c);

/* iterations.c. The tensors' steps in question are those that the frozen engines have reported. */
bool gw_on_iteration(gw_member *trainer, const gw_iteration_end *end);
/* Whether a trainer has said that it ended an iteration at these steps. */
bool gw_iterations_confirm(const gw_coordinator *c);
/* Whether it would have ended one there, if it went on as it last reported. */
bool gw_iterations_predict(const gw_coordinator *c);
bool gw_iterations_any_paused(const gw_coordinator *c);
/* Tells all trainers where to pause. With `release`, those that have paused go on. */
void gw_iterations_wish(gw_coordinator *c, gw_pause_wish wish, bool release);
/* Releases the paused trainers that no checkpoint needs. */
void gw_iterations_review(gw_coordinator *c);

/* unsaved.c: state that only the trainers have */
void gw_on_unsaved(gw_member *trainer, const gw_save *unsaved);
bool gw_on_flushed(gw_member *trainer, gw_bytes steps);
/* Whether the servers lack some of it at the steps that the frozen engines have reported. */
bool gw_unsaved_lacking(const gw_coordinator *c);

/* contents.c: the tensors of a checkpoint */
/* Whether any has taken a step since the job's start, or its last save in checkpoint_dir. */
bool gw_contents_changed(const gw_coordinator *c);
bool gw_contents_have_quorum(const gw_coordinator *c);
/* Whether some step has closed in only part of a tensor. */
bool gw_contents_torn(const gw_coordinator *c);
void gw_contents_saved(gw_coordinator *c);

/* attached.c: the trainers' own state in a checkpoint */
void gw_on_attach(gw_member *trainer, const gw_save *attach);
void gw_attached_choose(gw_coordinator *c);
/* Whether some trainer may yet attach state that belongs in the checkpoint. */
bool gw_attached_awaited(const gw_coordinator *c);
/* Whether a trainer died, or was stopped, before it could attach the state of this iteration. */
bool gw_attached_lost(const gw_coordinator *c);

/* restored.c. Fails the job, once, unless the restored and the declared tensors are the same. */
void gw_restore_judge(gw_coordinator *c, bool trained);

/* ending.c */
/* Ends the job, after a last checkpoint if it can. `status` is GW_OK if it has finished. */
void gw_job_stop(gw_coordinator *c, gw_status status, const char *cause);
/* The last checkpoint is over. `outcome` says how it went, and is empty if none was needed. */
void gw_job_stopped(gw_coordinator *c, const gw_error *outcome);

#endif
