/*
 * The facts about a job that every part of the coordinator reads: its settings, its phase, its
 * view, how it is ending, and how much of the coordinator's state is safely stored.
 */
#ifndef GW_SERVER_COORDINATOR_JOB_JOB_H
#define GW_SERVER_COORDINATOR_JOB_JOB_H

#include "common/base/clock.h"
#include "common/proto/conn.h"
#include "common/proto/view.h"
#include "server/coordinator/job/config.h"

typedef enum {
    GW_JOINING,   /* waiting for the initial members */
    GW_RESTORING, /* the engines load a checkpoint, and test checkpoint_dir */
    GW_RUNNING,
    GW_LINGERING, /* every trainer has closed, and `linger` keeps the servers for new ones */
    GW_ENDED,
    GW_HALTED /* the job has failed, and its surviving trainers may still read */
} gw_phase;

/* A job that is ending first saves a last checkpoint. If it has failed, a grace period follows. */
typedef struct gw_job_stopping {
    char *cause;      /* NULL until the job begins to end */
    gw_status status; /* of the failure, unless `finished` */
    bool finished, signalled;
    bool hurried;         /* the last checkpoint does not wait for the end of an iteration */
    gw_time grace_since;  /* when the outcome was decided, or the job halted */
    bool may_finish_step; /* the launcher has signalled the trainers, so steps may go on */
} gw_job_stopping;

/* Writes of the coordinator's state to the metastore, which are numbered from 1. */
typedef struct gw_state_writes {
    uint64_t started, stored;
    bool wanted; /* something waits for the next write */
} gw_state_writes;

typedef struct gw_job {
    gw_coordinator_config config;
    const gw_settings *settings;
    const gw_logger *log;
    bool launched; /* a launcher reports each trainer's exit */

    gw_phase phase;
    gw_time phase_since;
    gw_time progressed; /* when an engine last reported an update, or the phase began */
    gw_view view;
    bool placed; /* the partitions have been given to servers, so `view` is complete */

    uint64_t last_checkpoint_id; /* restored, or saved in checkpoint_dir; the next one's parent */
    gw_job_stopping stop;
    gw_job_outcome outcome;
    gw_state_writes writes;
} gw_job;

static inline gw_time gw_now(const gw_job *job)
{
    return *job->config.now;
}

static inline bool gw_in_rounds(const gw_job *job)
{
    return job->settings->job.mode == GW_MODE_ROUNDS;
}

/* Whether the job has a reason to end. It may still be saving its last checkpoint. */
static inline bool gw_job_is_ending(const gw_job *job)
{
    return job->stop.cause;
}

static inline bool gw_job_is_over(const gw_job *job)
{
    return job->phase == GW_HALTED || job->phase == GW_ENDED;
}

/* Whether the coordinator's state is written to a metastore, so that another can take over. */
static inline bool gw_job_is_logged(const gw_job *job)
{
    return job->config.host->keep;
}

/* False if memory ran out. gw_job_free() must follow either way. */
bool gw_job_init(gw_job *job, const gw_coordinator_config *config);

void gw_job_free(gw_job *job);
void gw_job_enter(gw_job *job, gw_phase phase);

/* Asks for the present state to be stored, and returns the number of the write that will do so. */
uint64_t gw_job_request_write(gw_job *job);

/* Whether that write has ended. Always true for a job whose state is not logged. */
bool gw_job_has_stored(const gw_job *job, uint64_t write);

/* Whether no write is under way or wanted. */
bool gw_job_is_all_stored(const gw_job *job);

/* Frees `*slot`, and puts a copy of `text` there. Takes NULL. */
void gw_replace_text(char **slot, const char *text);

#endif
