/* A model: safetensors files that hold values only, presented as a checkpoint. */
#ifndef GW_SERVER_CHECKPOINT_MODEL_H
#define GW_SERVER_CHECKPOINT_MODEL_H

#include "server/checkpoint/reader.h"
#include "server/checkpoint/safetensors.h"

/* ---- model_files.c ---- */

typedef struct gw_model_file {
    char *path;
    struct stat checked;
    gw_st_header header; /* empty once the model is open */
} gw_model_file;

/* The file that stands for the model in a folder such as save_pretrained() writes. */
gw_status gw_model_locate(const char *folder, char out[PATH_MAX], bool *found, gw_error *err);

/* Fills `ckpt->files` from `ckpt->path`, which is a safetensors file or an index of shards. */
gw_status gw_model_read_headers(gw_ckpt *ckpt, gw_error *err);

/* ---- model.c ---- */

gw_status gw_model_load(gw_ckpt *ckpt, gw_error *err);

/* Reads elements of a tensor, or of a table's rows, in the type that the manifest gives it. */
gw_status gw_model_read(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, const gw_file *file,
                        uint64_t first, uint64_t count, void *out, gw_error *err);

/* ---- model_tables.c ---- */

/* Reads a table's ids, to count each bucket's rows and find where they lie. */
gw_status gw_model_index_table(gw_ckpt *ckpt, const gw_ckpt_tensor *table, gw_error *err);

gw_status gw_model_read_bucket(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, uint32_t bucket,
                               gw_bucket_reader *reader, gw_error *err);

#endif
