/*
 * A directory of checkpoints. Their names alone give the order in which they were committed, so
 * one rename makes a checkpoint the newest, and neither clocks nor damaged files affect the order.
 */
#ifndef GW_SERVER_CHECKPOINT_DIRECTORY_H
#define GW_SERVER_CHECKPOINT_DIRECTORY_H

#include "server/checkpoint/files.h"

#define GW_STAGING_PREFIX ".gradwire-staging-"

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

/* The checkpoint that `directory` is, or else the newest in it. `*found` is false if neither. */
gw_status gw_ckpt_locate(const char *directory, char out[PATH_MAX], bool *found, gw_error *err);

/* Removes the checkpoints that `retention` does not keep, and all staging directories. */
void gw_ckpt_prune(const char *directory, gw_retention retention);

#endif
