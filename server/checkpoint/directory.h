/*
 * A directory of checkpoints. Their names alone give the order in which they were committed, so
 * one rename makes a checkpoint the newest, and neither clocks nor damaged files affect the order.
 */
#ifndef GW_SERVER_CHECKPOINT_DIRECTORY_H
#define GW_SERVER_CHECKPOINT_DIRECTORY_H

#include "server/checkpoint/manifest.h"

#include <limits.h>

/* The name of a draft, which is a save that has not been committed, starts like this. */
#define GW_DRAFT_PREFIX ".gradwire-staging-"

/* "step-STEP", or "step-STEP.RUN". The run rises whenever a save's step does not. */
typedef struct gw_ckpt_id {
    uint64_t run, step;
} gw_ckpt_id;

typedef struct gw_ckpt_list {
    size_t count;
    gw_ckpt_id *ids; /* newest first; the caller frees it */
} gw_ckpt_list;

gw_status gw_ckpt_list_read(const char *directory, gw_ckpt_list *list, gw_error *err);
gw_status gw_ckpt_id_path(const char *directory, gw_ckpt_id id, char out[PATH_MAX], gw_error *err);

/* gw_manifest_peek() for the checkpoint at `path`. */
bool gw_ckpt_peek(const char *path, gw_manifest *head);

/* Paths, each of which is empty if there is no such checkpoint. */
typedef struct gw_ckpt_latest {
    char committed[PATH_MAX]; /* the one committed last */
    char resumable[PATH_MAX]; /* the last that is not marked mid_iteration */
} gw_ckpt_latest;

/* A directory that does not exist has none. One that is itself a checkpoint is both. */
gw_status gw_ckpt_find_latest(const char *directory, gw_ckpt_latest *latest, gw_error *err);

/*
 * Gives `directory` if that is a checkpoint, or else the last resumable checkpoint in it. `*found`
 * is false if it has none.
 */
gw_status gw_ckpt_locate(const char *directory, char out[PATH_MAX], bool *found, gw_error *err);

/* Whether the last checkpoint in `directory` is not resumable. If so, `note` explains that. */
bool gw_ckpt_passes_over(const char *directory, gw_error *note);

#endif
