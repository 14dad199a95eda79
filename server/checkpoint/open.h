/* Opens a checkpoint or a model for reading. */
#ifndef GW_SERVER_CHECKPOINT_OPEN_H
#define GW_SERVER_CHECKPOINT_OPEN_H

#include "server/checkpoint/ckpt.h"

/*
 * Opens one checkpoint, the newest in a directory of them, or a model: a safetensors file, an
 * index of shards, or a folder that has either. Checks
 * the manifest, and each file's size and index; gw_ckpt_read() checks the data it reads.
 */
gw_status gw_ckpt_open(const char *path, gw_ckpt **ckpt, gw_error *err);
void gw_ckpt_close(gw_ckpt *ckpt);

#endif
