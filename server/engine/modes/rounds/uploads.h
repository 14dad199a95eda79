/*
 * Receives sites' models under mode=rounds. A push is whole once it has confirmed every chunk, by
 * sending it or by matching the checksum of the one that is here (CHECK, then KEEP).
 */
#ifndef GW_SERVER_ENGINE_MODES_ROUNDS_UPLOADS_H
#define GW_SERVER_ENGINE_MODES_ROUNDS_UPLOADS_H

#include "server/engine/core/pool.h"

/* Call this when a round has closed, and again when it has been applied. */
void gw_uploads_review(gw_engine *engine);

/* Handles PUSH. Returns false for a breach of protocol. */
bool gw_on_upload(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push);

/* Grants buffers to the lane's uploads until its window or the pool runs out. */
void gw_uploads_grant(gw_lane *lane);

/*
 * Takes a buffer that DATA has filled. Returns false if no upload awaits it, as for initial values.
 */
bool gw_uploads_take(gw_lane *lane, gw_recv_buffer *buffer);

/* Handles KEEP, which answers a CHECK. Returns false for a breach of protocol. */
bool gw_on_keep(gw_lane *lane, const gw_data_body *keep);

/* The host has finished a GW_SPILL_WRITE. */
void gw_uploads_written(gw_engine *engine, gw_spill_job *job, const gw_error *outcome);

#endif
