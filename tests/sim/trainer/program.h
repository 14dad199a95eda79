/* The state of one simulated training program, and of each request that it has made. */
#ifndef GW_TESTS_SIM_TRAINER_PROGRAM_H
#define GW_TESTS_SIM_TRAINER_PROGRAM_H

#include "client/core/trainer.h"
#include "tests/sim/iterations.h"
#include "tests/sim/rows.h"
#include "tests/sim/staleness.h"

/* One push of each tensor of the group. */
typedef struct sim_group_step {
    uint32_t members, unfinished; /* a bit for each tensor */
    uint64_t steps;               /* the sum of each member's step_key(); see results.c */
    bool late;                    /* some member's norm cannot be compared */
} sim_group_step;

typedef struct sim_trainer {
    sim_process process;
    gw_settings settings;
    gw_trainer core;
    gw_handle handles[SIM_MAX_TENSORS];
    sim_progress *progress;

    /* Of each tensor's latest push. */
    sim_tag staged[SIM_MAX_TENSORS];     /* its gradient */
    uint64_t staged_in[SIM_MAX_TENSORS]; /* the view's epoch when it was made */
    double norms[SIM_MAX_TENSORS];       /* as staged, before any replacement of the mean */
    sim_group_step *group_step;
    uint32_t last_stepped; /* 1 + the last synchronous tensor to be pushed, or 0 */

    gw_buf script;    /* of sim_call */
    size_t done;      /* bytes of the script */
    gw_link requests; /* unfinished, oldest first */
    bool waiting;     /* for all of those, before the next call */
    bool finished;    /* it has closed or failed */
    bool save_wanted; /* the last answer to GW_OP_SAVE_WANTED */
    bool surviving;   /* the job has halted, and it is reading every tensor */
    uint32_t read;    /* a bit for each tensor that it has read since the halt */
    uint32_t torn;    /* the same for those that the servers sent at more than one step */
    uint64_t sent_at[SIM_MAX_TENSORS]; /* 1 + the step of the last chunk that they sent */
    sim_event resume, thought;
} sim_trainer;

typedef struct sim_request {
    gw_op op;
    gw_link link;
    sim_trainer *trainer;
    uint32_t tensor, epoch;
    sim_tag gradient, write;
    sim_tag edit;   /* a write in a staged step, or a replacement of its mean */
    sim_tag staged; /* the trainer's gradient, if the request edits or reads that step's mean */
    sim_group_step *group_step;
    sim_attached state;     /* of GW_OP_ATTACH */
    sim_rows_request *rows; /* of a request on a table */

    /* How things stood when the request was made. */
    sim_writes due;     /* the writes that had ended */
    uint64_t pushed_in; /* the view's epoch; for a decision, that of its gw_stage() */
    bool lacked_values; /* some chunk had no values yet */
    bool marked;        /* the program had state that the servers lacked */
    uint64_t failed_writes, restarted_saves; /* as in the tally */
} sim_request;

static inline bool sim_is_initial_member(const sim_trainer *t)
{
    return t->core.view.trainers[t->core.session.rank].initial;
}

#endif
