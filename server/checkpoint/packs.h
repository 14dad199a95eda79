/*
 * gradwire.torch keeps the latest values of a model's small buffers in one array, a pack. They
 * override the stored arrays of the same names. docs/checkpoint-format.md has the format.
 */
#ifndef GW_SERVER_CHECKPOINT_PACKS_H
#define GW_SERVER_CHECKPOINT_PACKS_H

#include "server/checkpoint/ckpt.h"

typedef struct gw_packs gw_packs;

/* Reads and checks every pack of a checkpoint, which must outlive the result. */
gw_status gw_packs_open(const gw_ckpt *ckpt, gw_packs **packs, gw_error *err);
void gw_packs_close(gw_packs *packs); /* takes NULL */

/* Gives a range of a tensor's values, in its own type. Returns false if no pack has them. */
bool gw_packs_read(const gw_packs *packs, const gw_ckpt_tensor *tensor, uint64_t first,
                   uint64_t count, void *out);

#endif
