/* Reads ranges of a dense tensor's planes, checking every stored chunk that a range touches. */
#ifndef GW_SERVER_CHECKPOINT_READ_H
#define GW_SERVER_CHECKPOINT_READ_H

#include "server/checkpoint/ckpt.h"

/*
 * Reads any range of a plane, in the type that it was stored in, whatever the chunks were when it
 * was saved. `*updates` is the update count at element `first`. Thread-safe.
 */
gw_status gw_ckpt_read(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_plane plane,
                       uint64_t first, uint64_t count, void *out, uint64_t *updates, gw_error *err);

/*
 * The same for a float tensor that is declared as `dtype`. Its values and their master copy are
 * converted from the most precise that were stored, and one that overflows is an error.
 * GW_ERR_NO_VALUES, with no message, if the plane was not stored and needs no conversion.
 */
gw_status gw_ckpt_read_as(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_dtype dtype,
                          gw_plane plane, uint64_t first, uint64_t count, void *out,
                          uint64_t *updates, gw_error *err);

#endif
