/* What a coordinator is given by the process that hosts it, and what it reports back. */
#ifndef GW_SERVER_COORDINATOR_JOB_CONFIG_H
#define GW_SERVER_COORDINATOR_JOB_CONFIG_H

#include "common/base/clock.h"
#include "common/proto/conn.h"
#include "server/checkpoint/files.h"

/* The host's storage. No operation may call back into the coordinator before it returns. */
typedef struct gw_coordinator_host {
    /* Checkpoint operations run one at a time, and end with gw_coordinator_stored(). Their
     * arguments stay valid until then. */
    void (*begin)(struct gw_coordinator_host *host, const char *directory);
    void (*commit)(struct gw_coordinator_host *host, const char *directory, const char *draft,
                   const gw_manifest *manifest, uint64_t keep);
    void (*discard)(struct gw_coordinator_host *host, const char *draft);
    /* Discards `draft`, and fails unless the directory's newest checkpoint has this digest. */
    void (*recall)(struct gw_coordinator_host *host, const char *directory, const char *draft,
                   uint64_t digest);

    /*
     * NULL unless the coordinator can be replaced. Appends `records` to the stored state, or with
     * `whole` replaces that state, provided that this process is still the coordinator. The write
     * ends with gw_coordinator_kept(), or never, and may overlap a checkpoint operation.
     */
    void (*keep)(struct gw_coordinator_host *host, gw_bytes records, bool whole);
} gw_coordinator_host;

typedef struct gw_coordinator_config {
    gw_coordinator_host *host;
    const gw_settings *settings;
    const gw_logger *log;
    const gw_time *now;
    uint64_t job;         /* the job's id: random, and never 0 */
    const char *identity; /* "server 0, host a, pid 7" */
    uint64_t own_process; /* the id of the server process that embeds the coordinator, or 0 */

    const gw_manifest *restore; /* may be NULL; needed only during gw_coordinator_new() */
    const char *restore_path;
    bool restore_is_model;

    /*
     * A scheduler signals every process at once, so a trainer's exit can overtake the server's
     * request for a last checkpoint. Such an exit fails the job only after this long.
     */
    gw_time stop_wait;

    const char *address; /* where members reach the coordinator, if it can be replaced */
    gw_bytes state;      /* empty for a new job; otherwise gw_coordinator_resume() must follow */
} gw_coordinator_config;

typedef struct gw_job_outcome {
    bool ended;
    bool ending;           /* the job has ended, or will after its last save and grace period */
    bool halted;           /* the surviving trainers got the grace period to read their state */
    bool server_signalled; /* by the operator or a scheduler */
    bool trains_on;        /* steps have closed well into the grace period */
    bool everyone_knows;   /* every member has acknowledged the end, or dead_after has passed */
    bool on_trial;         /* the state was recovered, and no member has come back yet */
    bool abandoned;        /* no member of the recovered job is going to come back */
    bool unfit;            /* this coordinator cannot store its state, and must resign */
    bool server_lost;
    bool stopped_cleanly;      /* by a signal, with nothing left unsaved */
    gw_error failure;          /* set once the last save is over; GW_OK if there is none */
    char checkpoint[PATH_MAX]; /* the newest one in checkpoint_dir that the job could resume from */
} gw_job_outcome;

/* How a member's process ended, as its launcher saw it. */
typedef struct gw_process_end {
    int signal;       /* that killed the process, or 0 if it exited by itself */
    const char *text; /* for messages only: "was killed by SIGFPE", "exited with status 1" */
} gw_process_end;

#endif
