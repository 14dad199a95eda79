/* What an open checkpoint or model holds. open.h opens one, and read.h reads its values. */
#ifndef GW_SERVER_CHECKPOINT_CKPT_H
#define GW_SERVER_CHECKPOINT_CKPT_H

#include "server/checkpoint/manifest.h"

typedef struct gw_ckpt gw_ckpt;

/* The checkpoint's own directory or the model's file or index, absolute. */
const char *gw_ckpt_path(const gw_ckpt *ckpt);

/* A plain model has values only: its tensors are stored arrays, or tables at step 0. */
bool gw_ckpt_is_model(const gw_ckpt *ckpt);
const gw_manifest *gw_ckpt_manifest(const gw_ckpt *ckpt);

/* NULL if there is no tensor of that name. */
const gw_ckpt_tensor *gw_ckpt_find(const gw_ckpt *ckpt, const char *name);

/* How many of a plain model's entries are not in its manifest. */
size_t gw_ckpt_left_out(const gw_ckpt *ckpt);

#endif
