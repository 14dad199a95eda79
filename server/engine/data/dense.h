/*
 * Changes a dense chunk's planes, by an optimizer's update or by a write. A block that a reader or
 * a snapshot holds is never changed: the chunk moves to a new one, within the store's quota.
 */
#ifndef GW_SERVER_ENGINE_DATA_DENSE_H
#define GW_SERVER_ENGINE_DATA_DENSE_H

#include "server/engine/core/types.h"

/* False if a change of the chunk must wait until a snapshot releases memory. */
bool gw_chunk_may_copy(const gw_chunk *chunk);

/* Whether both the quota and memory allow the copies that a change of the chunk would make. */
bool gw_chunk_has_room(const gw_chunk *chunk);

/* The dense case of gw_chunk_apply(). */
bool gw_dense_apply(gw_chunk *chunk, bool aborted, double scale);

/*
 * Overwrites one plane. The values and their master copy always change together. With
 * `keeps_master`, elements that the trainer has not changed keep their full precision.
 */
void gw_dense_write(gw_chunk *chunk, gw_plane plane, const void *data, bool keeps_master);

#endif
