/* Writes one engine's part of a checkpoint, straight from the chunks' own memory. */
#ifndef GW_SERVER_CHECKPOINT_PART_WRITE_H
#define GW_SERVER_CHECKPOINT_PART_WRITE_H

#include "server/checkpoint/manifest.h"

typedef struct gw_ckpt_chunk {
    uint64_t index;
    uint64_t updates;
    bool overflowed;                      /* an update has left a NaN or infinity in it */
    const void *planes[GW_PLANE_COUNT];   /* those for which gw_plane_name() is not NULL */
    void *holder;                         /* for the caller's own use */
    const struct gw_bucket_image *bucket; /* a table's bucket, in place of `planes` */
} gw_ckpt_chunk;

/* One engine's chunks of one tensor, by rising index. */
typedef struct gw_ckpt_slice {
    const gw_spec *spec;
    size_t chunk_count;
    const gw_ckpt_chunk *chunks;
} gw_ckpt_slice;

typedef struct gw_ckpt_job {
    const char *draft;
    uint32_t engine;
    uint32_t chunk_elements;
    size_t slice_count;
    const gw_ckpt_slice *slices;
    /* Called once a chunk's planes will not be read again. Returning false cancels the write. */
    bool (*written)(void *context, const gw_ckpt_chunk *chunk);
    void *context;
} gw_ckpt_job;

/* Writes and syncs one engine's file. */
gw_status gw_ckpt_write_part(const gw_ckpt_job *job, gw_ckpt_part *part, gw_error *err);

#endif
