/* The arithmetic of a table's rows. Every processor gives the same bits. */
#ifndef GW_SERVER_OPTIM_ROWS_H
#define GW_SERVER_OPTIM_ROWS_H

#include "common/proto/sparse.h"

/* The initial values of a row: a function of the settings, the id and the column alone. */
void gw_row_seed(const gw_sparse_options *options, uint64_t id, uint32_t width, float *values);

/*
 * The optimizer of one step. A row is its values and then its state. `update` returns whether all
 * of them are finite afterwards.
 */
typedef struct gw_row_optimizer {
    bool (*update)(const struct gw_row_optimizer *optimizer, const float *grad, float *row);
    uint32_t width;
    float rate, eps, gains[2];
} gw_row_optimizer;

/* `step` and `updates` are as in gw_update. */
gw_row_optimizer gw_row_optimizer_for(const gw_options *options, uint32_t width, uint64_t step,
                                      uint64_t updates);

/* Adds weight × `from` to `sum`. */
void gw_row_accumulate(float *sum, const float *from, float weight, uint32_t width);
void gw_rows_divide(float *sums, float weight, size_t count);

#endif
