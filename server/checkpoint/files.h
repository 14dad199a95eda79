/*
 * Checkpoints on disk; docs/checkpoint-format.md has the format.
 *
 * A save is: gw_ckpt_begin() on the coordinator, gw_ckpt_write_part() in every engine at once,
 * then gw_ckpt_commit() or gw_ckpt_discard(). These block, so they run on worker threads.
 * Every failure names the file.
 */
#ifndef GW_SERVER_CHECKPOINT_FILES_H
#define GW_SERVER_CHECKPOINT_FILES_H

#include <limits.h>

#include "common/base/codec.h"
#include "common/os/log.h"
#include "common/proto/sparse.h"

typedef struct gw_ckpt_tensor {
    gw_spec spec;   /* as declared */
    gw_hyper hyper; /* as of its last step, after any gw_set() */
    uint64_t step;
} gw_ckpt_tensor;

/* What an engine reports about the file it wrote. */
typedef struct gw_ckpt_part {
    uint32_t engine;
    uint64_t bytes;
    uint64_t checksum; /* covers, directly or through the index, every byte of the file */
} gw_ckpt_part;

typedef struct gw_ckpt_attached {
    uint32_t rank;
    uint32_t bytes;
    const void *data;
} gw_ckpt_attached;

/* A second name for the values of one of the tensors. */
typedef struct gw_ckpt_alias {
    const char *name, *target;
} gw_ckpt_alias;

typedef struct gw_manifest {
    uint64_t step; /* the highest of the tensors that were being trained */
    /*
     * `id` tells this checkpoint from all others. `parent` is the id of the one that its job last
     * saved in checkpoint_dir, or else restored. Either is 0 if there is none or it is not known.
     */
    uint64_t id, parent;
    uint64_t job;       /* that saved it, or 0 if that is not known */
    bool mid_iteration; /* the job ended with an iteration half applied */
    uint32_t chunk_elements;
    uint32_t trainers;
    size_t tensor_count, part_count, attached_count, alias_count;
    gw_ckpt_tensor *tensors;
    gw_ckpt_part *parts;
    gw_ckpt_attached *attached;
    gw_ckpt_alias *aliases;
} gw_manifest;

/* ---- Saving ---- */

typedef struct gw_ckpt_chunk {
    uint64_t index;
    uint64_t updates;
    bool overflowed;                      /* an update has left a NaN or infinity in it */
    const void *planes[GW_PLANE_COUNT];   /* those for which gw_plane_name() is not NULL */
    void *holder;                         /* the caller's */
    const struct gw_bucket_image *bucket; /* of a table */
} gw_ckpt_chunk;

/* One engine's chunks of one tensor, by rising index. */
typedef struct gw_ckpt_slice {
    const gw_spec *spec;
    size_t chunk_count;
    const gw_ckpt_chunk *chunks;
} gw_ckpt_slice;

typedef struct gw_ckpt_job {
    const char *staging;
    uint32_t engine;
    uint32_t chunk_elements;
    size_t slice_count;
    const gw_ckpt_slice *slices;
    /* Called once a chunk's planes will not be read again. Returning false cancels the write. */
    bool (*written)(void *context, const gw_ckpt_chunk *chunk);
    void *context;
} gw_ckpt_job;

/* Resolves the links and dots in `directory`, and fails unless it then lies in `root`. */
gw_status gw_ckpt_confine(const char *root, const char *directory, char out[PATH_MAX],
                          gw_error *err);

/* Makes `directory` if need be, and a fresh hidden staging directory in it. */
gw_status gw_ckpt_begin(const char *directory, char staging[PATH_MAX], gw_error *err);

/* Writes and syncs one engine's file. */
gw_status gw_ckpt_write_part(const gw_ckpt_job *job, gw_ckpt_part *part, gw_error *err);

/*
 * Writes the manifest and makes the checkpoint the directory's newest in one atomic step; `path`
 * is where it then lies. Afterwards removes what interrupted saves left, so the caller should hold
 * the directory's lock (lock.h), and the checkpoint's ancestors beyond `keep`; 0 keeps all.
 */
gw_status gw_ckpt_commit(const char *directory, const char *staging, const gw_manifest *manifest,
                         uint64_t keep, char path[PATH_MAX], gw_error *err);

void gw_ckpt_discard(const char *staging);

/* How those two warn of what they cannot remove. Neither may be running. */
void gw_ckpt_log_as(gw_log_format format);

/* ---- Reading ---- */

typedef struct gw_ckpt gw_ckpt;

/*
 * Opens one checkpoint, the newest in a directory of them, or a model: a safetensors file, an
 * index of shards, or a folder that has either. Checks
 * the manifest, and each file's size and index; gw_ckpt_read() checks the data it reads.
 */
gw_status gw_ckpt_open(const char *path, gw_ckpt **ckpt, gw_error *err);
void gw_ckpt_close(gw_ckpt *ckpt);

/* The checkpoint's own directory or the model's file or index, absolute. */
const char *gw_ckpt_path(const gw_ckpt *ckpt);

/* A plain model has values only: its tensors are stored arrays, or tables at step 0. */
bool gw_ckpt_is_model(const gw_ckpt *ckpt);
const gw_manifest *gw_ckpt_manifest(const gw_ckpt *ckpt);

/* NULL if there is no tensor of that name. */
const gw_ckpt_tensor *gw_ckpt_find(const gw_ckpt *ckpt, const char *name);

/*
 * Reads any range of a plane, in the type that it was stored in, whatever the chunks were when it
 * was saved. `*updates` is the update count at element `first`. Thread-safe.
 */
gw_status gw_ckpt_read(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_plane plane,
                       uint64_t first, uint64_t count, void *out, uint64_t *updates, gw_error *err);

/*
 * The same for a float tensor that is declared as `dtype`. Its values and their master copy are
 * converted from the most precise that were stored, and one that overflows is an error.
 * GW_ERR_NO_VALUES, with no message, if the plane was not stored and needs no conversion.
 */
gw_status gw_ckpt_read_as(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_dtype dtype,
                          gw_plane plane, uint64_t first, uint64_t count, void *out,
                          uint64_t *updates, gw_error *err);

/* Is given a bucket's records, some at a time, after the other fields have been filled in. */
typedef struct gw_bucket_reader {
    gw_status (*take)(struct gw_bucket_reader *reader, gw_record_set set, gw_bytes records,
                      gw_error *err); /* may be NULL */
    uint64_t step, updates, counts[GW_SET_COUNT];
    bool values_only; /* a model's record is an id and its values, whatever is declared */
} gw_bucket_reader;

/* Damage shows only at the end, so after a failure what was taken is worthless. Thread-safe. */
gw_status gw_ckpt_read_bucket(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, uint32_t bucket,
                              gw_bucket_reader *reader, gw_error *err);
gw_status gw_ckpt_read_table(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                             gw_bucket_reader *reader, gw_error *err);

/* A table's rows, with any that had expired but were not freed yet. */
uint64_t gw_ckpt_rows(const gw_ckpt *ckpt, const gw_ckpt_tensor *table);

#endif
