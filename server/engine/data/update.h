/* Closes a step in one chunk's contents, whether it is dense or a table's bucket. */
#ifndef GW_SERVER_ENGINE_DATA_UPDATE_H
#define GW_SERVER_ENGINE_DATA_UPDATE_H

#include "server/engine/core/types.h"

/*
 * Runs the optimizer on the chunk's mean times `scale`, unless the step is `aborted`. Returns
 * false, with nothing changed, if that must wait for memory or if the engine broke.
 */
bool gw_chunk_apply(gw_chunk *chunk, bool aborted, double scale);

/* Forgets the chunk's open step. */
void gw_chunk_clear(gw_chunk *chunk);

#endif
