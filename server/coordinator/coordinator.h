/*
 * The coordinator decides who is in the job, what tensors it has and why it ended. It takes
 * messages and a clock and does no I/O; one thread makes every call.
 *
 * Its folders are layers. From the bottom up: job, members, tensors, sync, snapshot, control, log
 * and status.
 */
#ifndef GW_SERVER_COORDINATOR_COORDINATOR_H
#define GW_SERVER_COORDINATOR_COORDINATOR_H

#include "common/proto/conn.h"
#include "common/proto/view.h"
#include "server/coordinator/job/config.h"

typedef struct gw_coordinator gw_coordinator;

gw_status gw_coordinator_new(const gw_coordinator_config *config, gw_coordinator **out,
                             gw_error *err);

/* No storage operation may be running. Takes NULL. */
void gw_coordinator_free(gw_coordinator *c);

/* Adopts an authenticated connection. */
void gw_coordinator_accept(gw_coordinator *c, gw_conn *conn);

void gw_coordinator_tick(gw_coordinator *c);

/*
 * The host has ended a checkpoint operation. `path` is the draft after `begin`, and the
 * checkpoint after `commit` or `recall`.
 */
void gw_coordinator_stored(gw_coordinator *c, const char *path, const gw_error *outcome);

/* ---- A coordinator that can be replaced ---- */

/*
 * Goes on from the stored state, whose coordinator has been silent for `silence`. A state that is
 * `on_trial` may be an old job's, so nothing is done with it until one of its members comes back.
 */
void gw_coordinator_resume(gw_coordinator *c, gw_time silence, bool on_trial);

/* The host has stored the records that it was last given. */
void gw_coordinator_kept(gw_coordinator *c);

/* Closes every connection without a word. After that the coordinator can only be freed. */
void gw_coordinator_hang_up(gw_coordinator *c);

/* ---- Members ---- */

/* The rank's presence, and the pid of the last process that held it. */
gw_presence gw_coordinator_trainer(const gw_coordinator *c, uint32_t rank, uint32_t *pid);

gw_presence gw_coordinator_server(const gw_coordinator *c, const char *host, uint32_t pid);

/* How many processes have held the rank. */
uint32_t gw_coordinator_incarnation(const gw_coordinator *c, uint32_t rank);

/* Sets the state that gw_attached() will give the rank. */
void gw_coordinator_attach(gw_coordinator *c, uint32_t rank, gw_bytes state);

/* The newest state that the rank has given to gw_attach(). */
gw_bytes gw_coordinator_attached(const gw_coordinator *c, uint32_t rank);

/* Trainers find a free rank by trying, so a request for a held one is refused without a warning. */
void gw_coordinator_let_ranks_race(gw_coordinator *c);

/* A launcher starts the first ranks and restarts them, so a process with no rank gets another. */
void gw_coordinator_reserve_ranks(gw_coordinator *c);

/*
 * A launcher will report each trainer's exit. So a trainer that has yet to join is alive, and is
 * waited for as long as a step would wait for it.
 */
void gw_coordinator_watch_trainers(gw_coordinator *c);

/* Takes the serial of each rank's site token, or 0, and evicts those who joined with another. */
void gw_coordinator_list_sites(gw_coordinator *c, const uint32_t *serials);

/* A launcher has seen a member's process end. */
void gw_coordinator_trainer_exited(gw_coordinator *c, uint32_t rank, gw_process_end end);
void gw_coordinator_server_exited(gw_coordinator *c, const char *host, uint32_t pid,
                                  gw_process_end end);

/* ---- The job's end ---- */

/* Fails the job at once, with no checkpoint, unless it has already ended. */
void gw_coordinator_fail(gw_coordinator *c, gw_status status, const char *format, ...)
    GW_PRINTF(3, 4);

/*
 * Ends the job for the `nth` signal that a process has had, from 1. With a checkpoint_dir, the
 * first saves a checkpoint at the end of the iteration, the second no longer waits for that end,
 * and the third gives the checkpoint up. Any but the first ends the grace period that follows.
 */
void gw_coordinator_signal(gw_coordinator *c, unsigned nth, const char *cause);

/* Whether steps go on during the grace period, because a launcher signals the trainers itself. */
void gw_coordinator_let_trainers_finish(gw_coordinator *c, bool allowed);

const gw_job_outcome *gw_coordinator_outcome(const gw_coordinator *c);

#endif
