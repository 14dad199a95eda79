/*
 * The arithmetic of a step: weighted sums, optimizers and schedules.
 *
 * Every instruction set gives the same bits, and so does every way of splitting a sum between
 * `accumulate` and `update`, as long as the summands keep their order. Pointers need only the
 * alignment of their element.
 */
#ifndef GW_SERVER_OPTIM_KERNELS_H
#define GW_SERVER_OPTIM_KERNELS_H

#include "common/config/spec.h"

/* One gradient in a weighted sum. */
typedef struct gw_summand {
    const void *data;
    float weight;
} gw_summand;

/* partial + weight[0] * data[0] + weight[1] * data[1] + ..., in fp32 from left to right. */
typedef struct gw_sum {
    size_t count;         /* elements */
    gw_dtype dtype;       /* of the summands, and of GW_PLANE_VALUES */
    const float *partial; /* may be NULL */
    const gw_summand *summands;
    size_t summand_count; /* any number; at least 1 if there is no partial */
} gw_sum;

/* One update of one chunk. A plane that the tensor lacks is NULL; `out` may equal `in`. */
typedef struct gw_update {
    const gw_options *options;
    uint64_t step;       /* the schedule's step, from 0 */
    uint64_t updates;    /* updates applied to this chunk before; PyTorch's "step" is one more */
    float weight;        /* the sum is divided by this */
    uint32_t overflowed; /* what the chunk's last update returned, less the planes written since */
    const void *in[GW_PLANE_COUNT];
    void *out[GW_PLANE_COUNT]; /* every plane is written whole */
} gw_update;

typedef struct gw_kernels {
    const char *name;
    /* Stores the sum; `out` may be sum->partial. */
    void (*accumulate)(const gw_sum *sum, float *out);
    /*
     * Takes the mean, runs the rule and writes the published values, in one pass over memory.
     * Returns bit 1 << plane for each plane that holds a NaN or infinity which this update or an
     * earlier one has made. An infinity that was given, such as a mask, and stays does not count.
     */
    uint32_t (*update)(const gw_sum *sum, const gw_update *update);
    /* The sum of the squares, in double precision. */
    double (*squares)(const float *data, size_t count);
    void (*widen)(gw_dtype dtype, const void *from, float *to, size_t count);
    /* Returns whether a finite number became infinite. */
    bool (*narrow)(gw_dtype dtype, const float *from, void *to, size_t count);
} gw_kernels;

/* "auto" (the best that this CPU runs), "scalar", "avx2", "avx512" or "neon". NULL if it cannot. */
const gw_kernels *gw_kernels_find(const char *name);

/* The learning rate of step `step`, counted from 0. */
double gw_schedule_rate(const gw_hyper *hyper, uint64_t step);

#endif
