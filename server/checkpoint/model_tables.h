/*
 * Reads a model's tables bucket by bucket. An export has each bucket's rows together, so they are
 * read in one run. Rows in any other order are picked out of the range in which they lie.
 */
#ifndef GW_SERVER_CHECKPOINT_MODEL_TABLES_H
#define GW_SERVER_CHECKPOINT_MODEL_TABLES_H

#include "server/checkpoint/reader.h"

/* Reads a table's ids, to count each bucket's rows and find where they lie. */
gw_status gw_model_index_table(gw_ckpt *ckpt, const gw_ckpt_tensor *table, gw_error *err);

gw_status gw_model_read_bucket(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, uint32_t bucket,
                               gw_bucket_reader *reader, gw_error *err);

#endif
