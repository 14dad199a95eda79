/*
 * Adds, amends and drops tensors as the coordinator says, and deals their chunks out to new shards
 * when an epoch begins.
 */
#ifndef GW_SERVER_ENGINE_DECLARATIONS_H
#define GW_SERVER_ENGINE_DECLARATIONS_H

#include "server/engine/core/types.h"

/* Followers make the tensor just as its owners do, so nothing has to be sent to them. */
gw_status gw_declarations_create(gw_engine *engine, const gw_declaration *create, gw_error *err);

/* Changes how a restored tensor's steps are gathered, or ends a stored array's lease. */
gw_status gw_declarations_amend(gw_engine *engine, const gw_declaration *amended, gw_error *err);

/* Does nothing if there is no such tensor. */
void gw_declarations_drop(gw_engine *engine, uint32_t tensor);

void gw_declarations_free(gw_engine *engine);

/* Replaces every shard with one that has the chunks which the new view gives this engine. */
gw_status gw_declarations_rebuild(gw_engine *engine, gw_error *err);

#endif
