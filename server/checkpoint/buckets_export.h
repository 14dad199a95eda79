/* Exports a table as the entries "NAME.ids" and "NAME.rows", leaving out rows that have expired. */
#ifndef GW_SERVER_CHECKPOINT_BUCKETS_EXPORT_H
#define GW_SERVER_CHECKPOINT_BUCKETS_EXPORT_H

#include "server/checkpoint/buckets.h"
#include "server/checkpoint/ckpt.h"
#include "server/checkpoint/safetensors_write.h"

typedef struct gw_table_export {
    uint64_t count, ids, rows; /* the last two are offsets from the end of the header */
} gw_table_export;

/* Counts the rows that have not expired, and checks that no tensor has those names. */
gw_status gw_table_export_plan(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                               gw_table_export *plan, gw_error *err);
void gw_table_export_place(const gw_ckpt_tensor *table, bool ids, gw_st_builder *builder,
                           gw_table_export *plan);
gw_status gw_table_export_write(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                                const gw_table_export *plan, gw_file *file, uint64_t header_bytes,
                                gw_error *err);

#endif
