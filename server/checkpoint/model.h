/*
 * A model is one or more safetensors files that hold values only. This presents one as a
 * checkpoint.
 */
#ifndef GW_SERVER_CHECKPOINT_MODEL_H
#define GW_SERVER_CHECKPOINT_MODEL_H

#include "server/checkpoint/reader.h"

/* Makes a manifest of the entries in the files that `ckpt->path` stands for. */
gw_status gw_model_load(gw_ckpt *ckpt, gw_error *err);

/* Reads elements of a tensor, or of a table's rows, in the type that the manifest gives it. */
gw_status gw_model_read(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, const gw_file *file,
                        uint64_t first, uint64_t count, void *out, gw_error *err);

#endif
