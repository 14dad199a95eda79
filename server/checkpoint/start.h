/* What a job starts from, given its `restore`, `resume` and `checkpoint_dir`. */
#ifndef GW_SERVER_CHECKPOINT_START_H
#define GW_SERVER_CHECKPOINT_START_H

#include "common/config/settings.h"
#include "server/checkpoint/ckpt.h"

/*
 * Opens the checkpoint or model to restore; `*start` is NULL if there is none. Refuses a start
 * whose saves would hide another run's checkpoints in checkpoint_dir.
 */
gw_status gw_ckpt_open_start(const gw_settings *settings, const gw_logger *log, gw_ckpt **start,
                             gw_error *err);

#endif
