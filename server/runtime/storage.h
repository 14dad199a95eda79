/*
 * Does the coordinator's work on checkpoint directories, one operation at a time. Each runs on a
 * thread of its own, so that heartbeats go on while the file system is slow.
 */
#ifndef GW_SERVER_RUNTIME_STORAGE_H
#define GW_SERVER_RUNTIME_STORAGE_H

#include "common/os/loop.h"
#include "server/checkpoint/lock.h"
#include "server/coordinator/job/config.h"

typedef struct gw_storage gw_storage;

typedef struct gw_storage_config {
    gw_loop *loop;
    const gw_settings *settings;
    const uint64_t *job;  /* the job's id, which changes if a new job replaces a recovered one */
    const char *identity; /* names this process to others that find a directory locked */
    /* Called on the loop when an operation has ended, as for gw_coordinator_stored(). */
    void (*done)(gw_storage *storage, const char *path, const gw_error *outcome);
} gw_storage_config;

typedef enum {
    GW_STORAGE_BEGIN,
    GW_STORAGE_COMMIT,
    GW_STORAGE_DISCARD,
    GW_STORAGE_RECALL
} gw_storage_operation;

struct gw_storage {
    gw_coordinator_host host; /* starts the operations */
    gw_storage_config config;
    gw_ckpt_lock lock;      /* on checkpoint_dir, while this process is the coordinator */
    gw_ckpt_lock save_lock; /* on any other directory, from a save's start to its end */

    /* The operation under way */
    pthread_t thread;
    bool running; /* its thread has yet to be joined */
    bool pending; /* `done` has yet to be called */
    gw_task stored;
    gw_storage_operation operation;
    const char *directory, *draft;
    const gw_manifest *manifest;
    uint64_t keep;
    uint64_t sought; /* the digest of the checkpoint to recall */
    char path[PATH_MAX];
    gw_error outcome;
};

void gw_storage_init(gw_storage *s, const gw_storage_config *config);

/* Locks checkpoint_dir, if there is one, against other jobs. */
gw_status gw_storage_lock(gw_storage *s, const gw_logger *log, gw_error *err);

/* Releases every directory. No operation may be running. */
void gw_storage_unlock(gw_storage *s);

/* Waits for the operation under way, and for any that `done` starts. */
void gw_storage_finish(gw_storage *s);

#endif
