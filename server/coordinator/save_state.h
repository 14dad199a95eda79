/* What the coordinator keeps for checkpoints. */
#ifndef GW_SERVER_COORDINATOR_SAVE_STATE_H
#define GW_SERVER_COORDINATOR_SAVE_STATE_H

#include "common/base/list.h"
#include "common/proto/wire.h"
#include "server/checkpoint/files.h"

enum { GW_ATTACHED_HISTORY = 4, GW_SAVE_ANSWERS = 4 };

/* A trainer's own state, as it was after the push that took a tensor to `step`. */
typedef struct gw_attachment {
    uint64_t step;
    gw_buf bytes;
    bool present;
    uint32_t tensor; /* 1 + that tensor; with 0, `step` is the job's */
} gw_attachment;

/* The latest gw_iteration_end of a rank, which outlives the process that sent it. */
typedef struct gw_last_iteration {
    gw_buf steps;
    uint64_t pause, due, repeats;
    bool in_step, exhaustive;
    gw_buf flushed; /* of uint64_t, by tensor: its step in the latest FLUSHED to list it */
} gw_last_iteration;

typedef enum {
    GW_SAVE_IDLE,
    GW_SAVE_STAGING,
    GW_SAVE_FREEZING,
    GW_SAVE_SNAPSHOTTING,
    GW_SAVE_WRITING,
    GW_SAVE_COMMITTING,
    GW_SAVE_DISCARDING
} gw_save_phase;

typedef struct gw_save_request {
    gw_link link;
    gw_save_reason reason;
    char *directory;
    struct gw_member *member; /* who asked, if anyone */
    uint32_t incarnation;
    struct gw_visitor *visitor;
    uint64_t id;
    bool passed;   /* the gate, if it is periodic, has moved on */
    bool released; /* its trainer has been told to train on */
} gw_save_request;

/* For an operator that lost its connection, and asks again. */
typedef struct gw_save_answer {
    uint64_t id;
    gw_status status;
    char *text;
} gw_save_answer;

typedef struct gw_saver {
    gw_link requests; /* the first is being served */
    size_t request_count;
    gw_save_phase phase;
    uint64_t id, step;
    uint64_t gate;     /* the step of the next periodic checkpoint */
    bool gate_reached; /* and that checkpoint has yet to be cut */
    bool again;        /* once this attempt has been discarded */
    uint32_t unanswered;
    gw_time since;
    gw_time progressed; /* when an engine last reported that it had written more */
    gw_time held_up;    /* when steps were last seen to wait for a checkpoint, or 0 */
    gw_error trouble;
    char staging[PATH_MAX], last[PATH_MAX];
    gw_manifest manifest;
    uint64_t parent;                         /* gw_manifest's, for the next checkpoint */
    uint64_t digest;                         /* of the manifest that is being committed */
    uint64_t commit_mark;                    /* while the commit waits for that to be stored */
    bool recalling;                          /* whether another coordinator committed it */
    gw_save_answer answers[GW_SAVE_ANSWERS]; /* newest first */

    bool seeking;  /* in GW_SAVE_FREEZING: the engines run on until a trainer ends an iteration */
    bool needless; /* the attempt is discarded because there is nothing to save */
    bool mid_iteration; /* gw_manifest's */
    gw_time sought;     /* since when the attempt has looked for an iteration's end */
    gw_time next_look;  /* when it looks at the engines' steps again, if no trainer has spoken */
    char unsaved[256];  /* names the state that only the trainers have, if there is any */
    bool lacking;       /* the cut is without it */
    bool closed_last;   /* the last trainer to leave did so with gw_close() */

    /* Once the job is ending, and waits only for its last checkpoint. */
    char *stop_cause;
    gw_status stop_status; /* of the failure, unless it has `finished` */
    bool finished, signalled;
    bool hurried; /* the checkpoint does not wait for an iteration's end */
} gw_saver;

#endif
