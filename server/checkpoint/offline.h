/* Verifies and exports an open checkpoint, with only a window of it in memory at a time. */
#ifndef GW_SERVER_CHECKPOINT_OFFLINE_H
#define GW_SERVER_CHECKPOINT_OFFLINE_H

#include "server/checkpoint/ckpt.h"

/* Reads every plane of every tensor, and so checks what gw_ckpt_open() has not. */
gw_status gw_ckpt_verify(const gw_ckpt *ckpt, gw_error *err);

/* Makes or replaces `output`, atomically, with a safetensors file of the tensors' values. */
gw_status gw_ckpt_export(const gw_ckpt *ckpt, const char *output, gw_error *err);

/* How many entries that file has: none for bookkeeping, and two for a table. */
size_t gw_ckpt_export_count(const gw_ckpt *ckpt);

/* A tensor's own name, unless safetensors reserves it: that one gets underscores in `buffer`. */
const char *gw_ckpt_export_name(const gw_ckpt *ckpt, const char *name,
                                char buffer[GW_MAX_NAME + 2]);

#endif
