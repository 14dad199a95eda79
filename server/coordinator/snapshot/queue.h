/*
 * The queue of checkpoints that are wanted, who is to hear of each, and the step at which the next
 * periodic one falls due.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_QUEUE_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_QUEUE_H

#include "common/base/list.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/snapshot/contents.h"

enum { GW_SAVE_ANSWERS = 4 };

typedef struct gw_save_request {
    gw_link link;
    gw_save_reason reason;
    char *directory;
    gw_member *member;    /* the trainer that asked, if one did, */
    uint32_t incarnation; /* and which of its rank's processes */
    uint64_t caller;      /* or the id of the operator's gw_caller */
    uint64_t id;          /* the asker's number for the request */
    bool rescheduled;     /* next_periodic has been moved on, if this checkpoint is periodic */
    bool released;        /* the trainer has been told to train on */
} gw_save_request;

/* Kept for an operator that has lost its connection, and asks again. */
typedef struct gw_save_answer {
    uint64_t id;
    gw_status status;
    char *text;
} gw_save_answer;

typedef struct gw_save_queue {
    gw_job *job;
    gw_callers *callers;
    gw_members *members;
    gw_contents *contents;

    gw_link requests; /* the first is being served */
    size_t count;
    gw_save_answer answers[GW_SAVE_ANSWERS]; /* newest first */
    uint64_t next_periodic;                  /* a step, or GW_NO_STEP */
    bool periodic_due; /* that step is reached, and its snapshot has yet to be taken */
} gw_save_queue;

/* The request that is being served. The queue must not be empty. */
static inline gw_save_request *gw_save_current(const gw_save_queue *queue)
{
    return GW_OWNER(queue->requests.next, gw_save_request, link);
}

void gw_save_queue_init(gw_save_queue *queue);

/*
 * Queues the request, or answers it at once and returns false. An empty `directory` stands for
 * checkpoint_dir. If a checkpoint of the job's own is refused, the job fails.
 */
bool gw_save_queue_add(gw_save_queue *queue, gw_save_request request, const char *directory);

/* Tells the trainer of the current request that its snapshot is taken, so that it may go on. */
void gw_save_release_asker(gw_save_queue *queue);

/*
 * Whether a trainer has asked for the current checkpoint and has trained on since its snapshot. A
 * new epoch would discard that snapshot, and the trainer may be unable to reach another.
 */
bool gw_save_pins_layout(const gw_save_queue *queue);

/* Takes the current request off the queue. `text` is the checkpoint's path, or what went wrong. */
void gw_save_answer_current(gw_save_queue *queue, gw_status status, const char *text);

/* Frees every request and answer, and tells nobody. */
void gw_save_queue_clear(gw_save_queue *queue);

/* Makes the first multiple of checkpoint_every after `step` the next periodic checkpoint. */
void gw_save_schedule_after(gw_save_queue *queue, uint64_t step);

/* If the current request is periodic, lets steps go on to the next periodic checkpoint. */
void gw_save_reschedule(gw_save_queue *queue);

#endif
