/* Finds a model's files, in a folder or through an index of shards, and reads their headers. */
#ifndef GW_SERVER_CHECKPOINT_MODEL_FILES_H
#define GW_SERVER_CHECKPOINT_MODEL_FILES_H

#include "server/checkpoint/reader.h"

/* The file that stands for the model in a folder such as save_pretrained() writes. */
gw_status gw_model_locate(const char *folder, char out[PATH_MAX], bool *found, gw_error *err);

/* Fills `ckpt->files` from `ckpt->path`, which is a safetensors file or an index of shards. */
gw_status gw_model_read_headers(gw_ckpt *ckpt, gw_error *err);

#endif
