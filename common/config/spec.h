/* What a tensor is: its declaration, its hyperparameters and the arrays that servers keep. */
#ifndef GW_COMMON_CONFIG_SPEC_H
#define GW_COMMON_CONFIG_SPEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/base/numbers.h"
#include "common/config/schema.h"

enum { GW_MAX_NAME = 1024, GW_MAX_DIMS = 16, GW_MAX_TENSORS = 1 << 20, GW_MAX_ATTACHED = 65536 };
#define GW_MAX_ELEMENTS (UINT64_C(1) << 40)
/* Weights are fp32 factors in the sum, so they must keep well within its range. */
#define GW_MIN_WEIGHT 1e-18
#define GW_MAX_WEIGHT 1e18

typedef enum {
#define GW_RULE(id, ...) GW_RULE_##id,
#include "common/config/rules.def"
    /* The values of the setting `rule` are the optimizers of rules.def, and then this one. */
    GW_RULE_AVERAGE, /* no optimizer: it publishes the mean itself */
    GW_RULE_COUNT
} gw_rule;

/* The member of a struct that holds a setting of rules.def. */
#define GW_MEMBER_BOOL(name) bool name
#define GW_MEMBER_REAL(name) double name
#define GW_MEMBER_PAIR(name) double name[2]

typedef enum {
    GW_SCHEDULE_CONSTANT,
    GW_SCHEDULE_STEP,
    GW_SCHEDULE_LINEAR,
    GW_SCHEDULE_POLY,
    GW_SCHEDULE_COSINE,
    GW_SCHEDULE_COUNT
} gw_schedule;

typedef enum { GW_MODE_SYNC, GW_MODE_ASYNC, GW_MODE_ROUNDS } gw_mode;
typedef enum { GW_NONFINITE_ERROR, GW_NONFINITE_PASS, GW_NONFINITE_SKIP } gw_nonfinite;
typedef enum { GW_COMPRESS_NONE, GW_COMPRESS_INT8 } gw_compress;
typedef enum { GW_INIT_NORMAL, GW_INIT_UNIFORM, GW_INIT_ZEROS } gw_initialiser;

enum { GW_MAX_WIDTH = 16384 };

/* The settings that only a sparse table has. */
typedef struct gw_sparse_options {
    uint32_t init; /* gw_initialiser */
    double init_scale;
    uint64_t seed, admit_after, expire_after, max_memory;
} gw_sparse_options;

/* The hyperparameters: the settings that gw_set() may change. They travel with every push. */
typedef struct gw_hyper {
    double lr;
    double lr_end;
    double power;
    double gamma;
    double clip_norm;
    uint64_t steps;
    uint64_t step_size;
    uint64_t warmup;
    uint32_t schedule; /* gw_schedule */
    bool maximize;
#define GW_HYPER(name, type, ...) GW_MEMBER_##type(name);
#include "common/config/rules.def"
} gw_hyper;

/* Compares the fields bit for bit. The struct has no padding before `maximize`. */
static inline bool gw_hyper_equal(const gw_hyper *a, const gw_hyper *b)
{
    bool equal = memcmp(a, b, offsetof(gw_hyper, maximize) + sizeof a->maximize) == 0;
#define GW_HYPER(name, ...)                                                                        \
    equal &= memcmp((const char *)&a->name, (const char *)&b->name, sizeof a->name) == 0;
#include "common/config/rules.def"
    return equal;
}

/* A tensor's settings. All but `hyper` are fixed by the declaration. */
typedef struct gw_options {
    uint32_t rule;      /* gw_rule */
    uint32_t mode;      /* gw_mode */
    uint32_t nonfinite; /* gw_nonfinite */
    uint64_t quorum;    /* 0: every active trainer */
    uint64_t staleness; /* a GW_TYPE_BOUND */
    bool deterministic;
    uint32_t wire; /* 0, or the gw_dtype in which an fp32 tensor travels */
    uint64_t priority;
    uint32_t compress; /* gw_compress */
    char group[GW_SETTING_WORD];
#define GW_FIXED(name, type, ...) GW_MEMBER_##type(name);
#include "common/config/rules.def"
    gw_sparse_options sparse;
    gw_hyper hyper;
} gw_options;

/*
 * Whether a step must first stage the mean gradient and then be decided on, even for a plain
 * gw_push(). Clipping and skipping need that, since they depend on every chunk.
 */
static inline bool gw_two_phases(const gw_options *options, const gw_hyper *hyper)
{
    return *options->group || hyper->clip_norm > 0 || options->nonfinite == GW_NONFINITE_SKIP;
}

typedef struct gw_spec {
    const char *name; /* UTF-8; whoever fills the spec says who owns it */
    uint32_t dtype;   /* a gw_dtype, or for a stored array any of common/base/dtypes.h */
    uint32_t ndim;
    uint64_t shape[GW_MAX_DIMS];
    bool sparse; /* a table of fp32 rows, whose shape is that of one row */
    bool stored; /* an array that servers only keep: it has values, and no steps */
    gw_options options;
} gw_spec;

/*
 * A plane is one of the arrays that a server keeps for a chunk. VALUES has the tensor's type, and
 * the others are fp32.
 */
typedef enum {
    GW_PLANE_VALUES,
    GW_PLANE_MASTER, /* only for fp16 and bf16 under an optimizer; otherwise VALUES serves */
    GW_PLANE_STATE0, /* the optimizer's state, as rules.def lists it; any of these may be absent */
    GW_PLANE_STATE1,
    GW_PLANE_STATE2,
    GW_PLANE_COUNT
} gw_plane;

enum { GW_STATE_PLANES = GW_PLANE_COUNT - GW_PLANE_STATE0 };

/*
 * The number of elements or, for a type of fewer than 8 bits, of the bytes that they are packed
 * into.
 */
uint64_t gw_spec_elements(const gw_spec *spec);

/* The size of a dense tensor's values. */
static inline uint64_t gw_spec_bytes(const gw_spec *spec)
{
    return gw_spec_elements(spec) * gw_dtype_size(spec->dtype);
}

/*
 * Makes the spec that of a stored array. It gets rule=average, which has no planes but the values.
 */
void gw_spec_set_stored(gw_spec *spec);

/* "values", "master" or PyTorch's name for the state. NULL if the tensor has no such plane. */
const char *gw_plane_name(const gw_spec *spec, gw_plane plane);

static inline gw_dtype gw_plane_dtype(const gw_spec *spec, gw_plane plane)
{
    if (plane != GW_PLANE_VALUES)
        return GW_F32;
    return (gw_dtype)(gw_dtype_bits(spec->dtype) < 8 ? GW_U8 : spec->dtype);
}

/*
 * The elements in one of the tensor's chunks, given the `usual` number for fp32. A chunk of another
 * type never has more bytes than that.
 */
static inline uint32_t gw_spec_chunk(const gw_spec *spec, uint32_t usual)
{
    size_t size = gw_dtype_size(spec->dtype);
    if (size == 1)
        return usual <= UINT32_MAX / 4 ? 4 * usual : usual;
    return size == 8 ? usual - usual / 2 : usual;
}

/* The type in which gradients travel, and the values that a step's pull returns. */
static inline gw_dtype gw_wire_dtype(const gw_spec *spec)
{
    return (gw_dtype)(spec->options.wire ? spec->options.wire : spec->dtype);
}

gw_status gw_name_check(const char *name, gw_error *err);

/* Checks the name, type, shape and options against the limits. */
gw_status gw_spec_check(const gw_spec *spec, gw_error *err);

/*
 * Whether values of one can be converted to the other: they have the same kind and shape, and types
 * that are equal or both floats.
 */
bool gw_spec_converts(const gw_spec *a, const gw_spec *b);

/* Whether gradwire.torch declared the tensor for its own use, so that users know nothing of it. */
bool gw_spec_is_bookkeeping(const gw_spec *spec);

/*
 * Whether it is bookkeeping that only carries messages between ranks. Such a tensor is in no
 * checkpoint and no iteration.
 */
bool gw_spec_is_scratch(const gw_spec *spec);

/* Writes "fp32 [13, 1]". */
void gw_spec_describe_layout(const gw_spec *spec, char *out, size_t size);

/* Writes "fp32 [13, 1] rule=sgd lr=0.1", with only the settings that are not defaults. */
void gw_spec_describe(const gw_spec *spec, char *out, size_t size);

#endif
