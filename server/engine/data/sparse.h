/* Changes a table's bucket, by a step's mean gradients or by a write of rows. */
#ifndef GW_SERVER_ENGINE_DATA_SPARSE_H
#define GW_SERVER_ENGINE_DATA_SPARSE_H

#include "server/engine/core/types.h"
#include "server/store/bucket.h"

/*
 * Writes the rows that exist or fit, and leaves only those in `values`. Returns GW_ERR_LIMIT if the
 * bucket could not be written. `refused` counts the rows that did not fit.
 */
gw_status gw_chunk_write_rows(gw_chunk *chunk, gw_row_list *values, size_t *refused);

/* Leaves the step's means in `partial`, if it has any, so that followers apply the same rows. */
void gw_sparse_fix_means(gw_chunk *chunk);

/* A table's case of gw_chunk_apply(). */
bool gw_sparse_apply(gw_chunk *chunk, bool aborted);

#endif
