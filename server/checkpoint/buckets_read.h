/* Reads a table's records from an open checkpoint or model. */
#ifndef GW_SERVER_CHECKPOINT_BUCKETS_READ_H
#define GW_SERVER_CHECKPOINT_BUCKETS_READ_H

#include "server/checkpoint/buckets.h"
#include "server/checkpoint/ckpt.h"

/*
 * These read one bucket, or all. The checksum is compared at the end, so after a failure the
 * records that were taken must be thrown away. Thread-safe.
 */
gw_status gw_ckpt_read_bucket(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, uint32_t bucket,
                              gw_bucket_reader *reader, gw_error *err);
gw_status gw_ckpt_read_table(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                             gw_bucket_reader *reader, gw_error *err);

/* A table's rows, with any that had expired but were not freed yet. */
uint64_t gw_ckpt_rows(const gw_ckpt *ckpt, const gw_ckpt_tensor *table);

#endif
