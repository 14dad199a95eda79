/*
 * The coordinator decides who is in the job, what tensors it has and why it ended. It takes
 * messages and a clock and does no I/O; one thread makes every call.
 */
#ifndef GW_SERVER_COORDINATOR_COORDINATOR_H
#define GW_SERVER_COORDINATOR_COORDINATOR_H

#include "common/proto/conn.h"
#include "common/proto/view.h"
#include "server/checkpoint/files.h"

typedef struct gw_coordinator gw_coordinator;

/* Storage, one operation at a time. None may call back before it returns. */
typedef struct gw_coordinator_host {
    /* These end with gw_coordinator_stored(). Their arguments are valid until then. */
    void (*begin)(struct gw_coordinator_host *host, const char *directory);
    void (*commit)(struct gw_coordinator_host *host, const char *directory, const char *staging,
                   const gw_manifest *manifest, uint64_t keep);
    void (*discard)(struct gw_coordinator_host *host, const char *staging);
    /* Discards `staging`, and fails unless the directory's newest checkpoint has this digest. */
    void (*recall)(struct gw_coordinator_host *host, const char *directory, const char *staging,
                   uint64_t digest);

    /*
     * NULL unless the coordinator can be replaced. Adds these records to the stored state, or if
     * they are the `whole` of it replaces that, but only while this is the job's coordinator. It
     * ends with gw_coordinator_kept(), or never, and may overlap the others.
     */
    void (*keep)(struct gw_coordinator_host *host, gw_bytes records, bool whole);
} gw_coordinator_host;

typedef struct gw_coordinator_config {
    gw_coordinator_host *host;
    const gw_settings *settings;
    const gw_logger *log;
    const gw_time *now;
    uint64_t job;         /* random, and never 0 */
    const char *identity; /* "server 0, host a, pid 7" */
    uint64_t own_process; /* of the server that it is embedded in, or 0 */

    const gw_manifest *restore; /* may be NULL; needed only during gw_coordinator_new() */
    const char *restore_path;
    bool restore_is_model;

    /*
     * A scheduler signals every process at once, so a trainer's end can overtake the stop that is
     * to save a checkpoint. A job that it would fail waits this long for one.
     */
    gw_time stop_wait;

    const char *address; /* where others reach it, if it can be replaced */
    gw_bytes state;      /* as stored, or empty for a new job; gw_coordinator_resume() follows */
} gw_coordinator_config;

gw_status gw_coordinator_new(const gw_coordinator_config *config, gw_coordinator **out,
                             gw_error *err);

/* No storage operation may be running. Takes NULL. */
void gw_coordinator_free(gw_coordinator *coordinator);

/* Adopts an authenticated connection. */
void gw_coordinator_accept(gw_coordinator *coordinator, gw_conn *conn);

void gw_coordinator_tick(gw_coordinator *coordinator);

/* `path` is the staging directory after `begin`, and the checkpoint after `commit`. */
void gw_coordinator_stored(gw_coordinator *coordinator, const char *path, const gw_error *outcome);

/* What tells a checkpoint from the others in its directory. */
uint64_t gw_manifest_digest(const gw_manifest *manifest);

/* ---- A coordinator that can be replaced ---- */

/* Reads whose state this is, and replaces the settings that hold wherever its coordinator is. */
gw_status gw_state_origin(gw_bytes state, gw_settings *settings, uint64_t *job, gw_error *err);
/*
 * Goes on from the stored state, whose coordinator has been silent for so long. A state `on_trial`
 * may be an old job's, so nothing is done with it until one of its members comes back.
 */
void gw_coordinator_resume(gw_coordinator *coordinator, gw_time silence, bool on_trial);

void gw_coordinator_kept(gw_coordinator *coordinator);

/* Closes every connection without a word. After that it can only be freed. */
void gw_coordinator_hang_up(gw_coordinator *coordinator);

/* ---- Its members ---- */

/* How the rank stands, and the id of the last process that held it. */
gw_presence gw_coordinator_trainer(const gw_coordinator *coordinator, uint32_t rank, uint32_t *pid);

gw_presence gw_coordinator_server(const gw_coordinator *coordinator, const char *host,
                                  uint32_t pid);

/* The state that gw_attached() will give a rank, and the newest that it gave to gw_attach(). */
void gw_coordinator_attach(gw_coordinator *coordinator, uint32_t rank, gw_bytes state);
gw_bytes gw_coordinator_attached(const gw_coordinator *coordinator, uint32_t rank);

/* Trainers find a free rank by trying, so a claim on a held one is refused without a warning. */
void gw_coordinator_let_ranks_race(gw_coordinator *coordinator);

/* A launcher starts the first ranks and restarts them, so a process with no rank gets another. */
void gw_coordinator_reserve_ranks(gw_coordinator *coordinator);

/*
 * The launcher reports each of its trainers' exits, so one that has yet to join is alive, and is
 * waited for as long as a step would wait for it.
 */
void gw_coordinator_watch_trainers(gw_coordinator *coordinator);

/* How many processes have held the rank. */
uint32_t gw_coordinator_incarnation(const gw_coordinator *coordinator, uint32_t rank);

/* Takes the serial of each rank's site token, or 0, and evicts those who joined with another. */
void gw_coordinator_list_sites(gw_coordinator *coordinator, const uint32_t *serials);

/* ---- Its end ---- */

/* A launcher saw a process end; `how` reads "was killed by SIGFPE". */
void gw_coordinator_trainer_exited(gw_coordinator *coordinator, uint32_t rank, const char *how);
void gw_coordinator_server_exited(gw_coordinator *coordinator, const char *host, uint32_t pid,
                                  const char *how);

/* Fails the job at once, with no checkpoint, unless it has already ended. */
void gw_coordinator_fail(gw_coordinator *coordinator, gw_status status, const char *format, ...)
    GW_PRINTF(3, 4);

/*
 * Ends the job for the `nth` signal that a process has had, from 1. With a checkpoint_dir, the
 * first saves a checkpoint at the end of the iteration, the second no longer waits for that end,
 * and the third gives the checkpoint up. Any but the first ends the grace period that follows.
 */
void gw_coordinator_signal(gw_coordinator *coordinator, unsigned nth, const char *cause);

/* Whether steps go on during the grace period, because a launcher signals the trainers itself. */
void gw_coordinator_let_trainers_finish(gw_coordinator *coordinator, bool allowed);

typedef struct gw_job_outcome {
    bool ended;
    bool ending;              /* it has ended, or will after its last save and grace period */
    bool halted;              /* its survivors were given that period to read its state */
    bool server_signalled;    /* by the operator or a scheduler */
    bool trains_on;           /* steps have closed well into the grace period */
    bool everyone_knows;      /* or has been silent for dead_after since */
    bool on_trial, abandoned; /* nobody has come back to a recovered state; nobody will */
    bool unfit;               /* it can store nothing more, and must make way */
    bool server_lost;
    bool stopped_cleanly;      /* by a signal, with nothing left unsaved */
    gw_error failure;          /* set once the last save is over; GW_OK if there is none */
    char checkpoint[PATH_MAX]; /* the last one in checkpoint_dir that it could resume from */
} gw_job_outcome;

const gw_job_outcome *gw_coordinator_outcome(const gw_coordinator *coordinator);

#endif
