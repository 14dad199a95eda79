/*
 * Calls by name: putting, reading and removing stored arrays, and aliases. A trainer makes one such
 * call at a time, and none waits for another trainer.
 *
 * A put fills a new entry, which takes over the name only when it is whole. An array of one chunk
 * changes atomically anyway, so trainers get a lease to overwrite it without asking again. The
 * engines are told to end that lease before anything else takes the name.
 */
#ifndef GW_SERVER_COORDINATOR_TENSORS_ARRAYS_H
#define GW_SERVER_COORDINATOR_TENSORS_ARRAYS_H

#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

/* Ends the trainer's call by name, if it has one. */
void gw_arrays_release(gw_catalog *catalog, gw_member *trainer);

/* Answers the calls that waited for the engines to make or amend entry `id`. May free the entry. */
void gw_arrays_made(gw_catalog *catalog, uint32_t id, gw_status status, const char *text);

/* Takes BY_NAME. False for a breach of protocol. */
bool gw_on_by_name(gw_catalog *catalog, gw_member *trainer, const gw_declaration *request);

#endif
