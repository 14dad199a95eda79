/* Checks the parts' indexes against the manifest, and learns from them where each chunk lies. */
#ifndef GW_SERVER_CHECKPOINT_PART_INDEX_H
#define GW_SERVER_CHECKPOINT_PART_INDEX_H

#include "server/checkpoint/reader.h"

/* Checks a part's header and indexes, and records its slices. The caller judges `*checksum`. */
gw_status gw_ckpt_load_part(gw_ckpt *ckpt, size_t part, const gw_file *file, uint64_t *checksum,
                            gw_error *err);

/* Once all parts are loaded, finds each chunk in exactly one of them. */
gw_status gw_ckpt_map_chunks(gw_ckpt *ckpt, gw_error *err);

#endif
