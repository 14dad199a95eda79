/*
 * The manifest of a checkpoint: what it holds, and the checksums that vouch for its other files. It
 * is stored as manifest.json; see manifest_write.h and manifest_read.h.
 */
#ifndef GW_SERVER_CHECKPOINT_MANIFEST_H
#define GW_SERVER_CHECKPOINT_MANIFEST_H

#include "common/config/spec.h"

typedef struct gw_ckpt_tensor {
    gw_spec spec;   /* as declared */
    gw_hyper hyper; /* as of its last step, after any gw_set() */
    uint64_t step;
} gw_ckpt_tensor;

/* A part is the file that one engine wrote. The engine reports this about it. */
typedef struct gw_ckpt_part {
    uint32_t engine;
    uint64_t bytes;
    uint64_t checksum; /* covers, directly or through the index, every byte of the file */
} gw_ckpt_part;

/* The bytes that one trainer gave to gw_attach(). */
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
    uint64_t job; /* the id of the job that saved it, or 0 if that is not known */
    /* not fit to resume from: usually, an iteration is half applied */
    bool mid_iteration;
    bool lacks_local_state; /* why it is mid_iteration: a local optimizer's state is missing */
    uint32_t chunk_elements;
    uint32_t trainers;
    size_t tensor_count, part_count, attached_count, alias_count;
    gw_ckpt_tensor *tensors;
    gw_ckpt_part *parts;
    gw_ckpt_attached *attached;
    gw_ckpt_alias *aliases;
} gw_manifest;

#define GW_MANIFEST_NAME "manifest.json"

/* The version that is written. Version 2 added tables, and 3 `id`, `parent` and stored arrays. */
enum { GW_MANIFEST_VERSION = 3, GW_MANIFEST_MAX_BYTES = 1 << 30, GW_CHECKSUM_DIGITS = 16 };

/* Every version starts with the signature and its number. */
#define GW_MANIFEST_SIGNATURE "{\n  \"format\": \"gradwire-checkpoint\",\n  \"version\": "

/* Then comes the checksum, which covers all that follows its digits. */
#define GW_MANIFEST_AFTER_VERSION ",\n  \"checksum\": \""
#define GW_MANIFEST_PROLOGUE GW_MANIFEST_SIGNATURE "1" GW_MANIFEST_AFTER_VERSION
enum { GW_MANIFEST_HASHED_FROM = sizeof GW_MANIFEST_PROLOGUE - 1 + GW_CHECKSUM_DIGITS };

#endif
