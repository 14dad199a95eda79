/*
 * An engine owns some chunks of every tensor, gathers their gradients and serves their values.
 * It takes messages and a clock and does no I/O; one thread makes every call.
 */
#ifndef GW_SERVER_ENGINE_ENGINE_H
#define GW_SERVER_ENGINE_ENGINE_H

#include "server/engine/core/types.h"

/* NULL if memory ran out. */
gw_engine *gw_engine_new(const gw_engine_config *config);

/* No save may be running. Takes NULL. */
void gw_engine_free(gw_engine *engine);

/* Adopts an authenticated connection, which becomes a lane when it sends OPEN. */
void gw_engine_accept(gw_engine *engine, gw_conn *conn);

/* A message from the coordinator. */
void gw_engine_control(gw_engine *engine, const gw_msg *msg);

/* Call this every GW_TICK. */
void gw_engine_tick(gw_engine *engine);

/* These answer the host's `resume_soon` and `spill`. */
void gw_engine_resume(gw_engine *engine);
void gw_engine_spilled(gw_engine *engine, gw_spill_job *job, const gw_error *outcome);

/* Whether gradients are arriving, and nothing waits for the save that is being written. */
bool gw_engine_training(const gw_engine *engine);

/* These report on the host's `save`. */
void gw_engine_chunk_saved(gw_engine *engine, const gw_ckpt_chunk *chunk);
void gw_engine_part_saved(gw_engine *engine, const gw_ckpt_part *part, const gw_error *outcome);

#endif
