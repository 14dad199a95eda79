/*
 * Applies a round that the coordinator has closed. One cursor sums the uploaded chunks of the sites
 * that counted, and another runs ahead of it and has those that are on disk read back.
 */
#ifndef GW_SERVER_ENGINE_MODES_ROUNDS_ROUNDS_H
#define GW_SERVER_ENGINE_MODES_ROUNDS_ROUNDS_H

#include "server/engine/core/types.h"

/* Does a little of the round that is being applied. Returns false if nothing can be done now. */
bool gw_rounds_work(gw_engine *engine);

/* Handles ROUND, which closes a round. The first one only says which round is open. */
void gw_on_round(gw_engine *engine, const gw_round_body *body);

/* The host has finished a job on the spill file. */
void gw_rounds_spilled(gw_engine *engine, gw_spill_job *job, const gw_error *outcome);

#endif
