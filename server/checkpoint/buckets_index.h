/* Finds a table's buckets in the parts, while a checkpoint is being opened. */
#ifndef GW_SERVER_CHECKPOINT_BUCKETS_INDEX_H
#define GW_SERVER_CHECKPOINT_BUCKETS_INDEX_H

#include "server/checkpoint/reader.h"

/* Checks a part's index of a table against its other entries, and notes where the buckets lie. */
gw_status gw_buckets_locate(gw_ckpt *ckpt, size_t part, const gw_ckpt_tensor *table,
                            const gw_file *file, const gw_st_header *header,
                            const gw_bucket_row *rows, size_t count, gw_error *err);

/* Once all parts are loaded, checks that every bucket of the table was in one of them. */
gw_status gw_buckets_check_whole(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, gw_error *err);

#endif
