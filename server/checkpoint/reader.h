/*
 * The inside of an open checkpoint, for the files of this folder only. It holds no descriptors, so
 * any number of parts fits any open-file limit, and of the indexes it keeps only where each chunk's
 * row is.
 */
#ifndef GW_SERVER_CHECKPOINT_READER_H
#define GW_SERVER_CHECKPOINT_READER_H

#include "server/checkpoint/buckets.h"
#include "server/checkpoint/ckpt.h"
#include "server/checkpoint/safetensors.h"

/* Where one file keeps its chunks of one tensor. A model has no index, and values only. */
typedef struct gw_stored_slice {
    size_t part;
    uint64_t rows;
    uint64_t index;
    uint64_t planes[GW_PLANE_COUNT];
    uint32_t type; /* of a model's entry */
} gw_stored_slice;

/* The slices of a model's tensor. Only a table has the second. */
enum { GW_SLICE_VALUES, GW_SLICE_IDS };

typedef struct gw_stored_chunk {
    uint32_t slice; /* counted from 1 */
    uint32_t row;
} gw_stored_chunk;

typedef struct gw_stored_bucket {
    gw_bucket_row row;
    size_t part; /* counted from 1 */
    uint64_t offsets[GW_SET_COUNT];
    uint64_t first, end; /* in a model, a range of the table's rows that includes the bucket's */
} gw_stored_bucket;

typedef struct gw_model_file {
    char *path;
    struct stat checked;
    gw_st_header header; /* empty once the model is open */
} gw_model_file;

typedef struct gw_stored_tensor {
    size_t slice_count;
    gw_stored_slice *slices;
    gw_stored_chunk *chunks;
    gw_stored_bucket *buckets; /* of a table */
} gw_stored_tensor;

struct gw_ckpt {
    char path[PATH_MAX];
    gw_model_file *files; /* NULL unless it is a model */
    size_t file_count;
    size_t left_out; /* a model's entries that cannot be tensors */
    gw_manifest manifest;
    const gw_ckpt_tensor **by_name;
    gw_stored_tensor *stored; /* one for each of the manifest's tensors */
    struct stat *checked;     /* each part, as it was when it was checked */
};

static inline gw_stored_tensor *gw_ckpt_stored(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor)
{
    return &ckpt->stored[tensor - ckpt->manifest.tensors];
}

/* Sets up `by_name` and `stored` from the manifest, which came from the file `source`. */
gw_status gw_ckpt_index_names(gw_ckpt *ckpt, const char *source, gw_error *err);

/* Opens a part or a model's file, unless it has changed since it was checked. `path` is filled. */
gw_status gw_ckpt_reopen(const gw_ckpt *ckpt, size_t part, char path[PATH_MAX], gw_file *file,
                         gw_error *err);

#endif
