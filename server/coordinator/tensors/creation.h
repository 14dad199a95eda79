/*
 * Asks the engines to make an entry, or to learn of a change to it. The entry is GW_MAKING until
 * all have answered with CREATED, which declarations.h takes.
 */
#ifndef GW_SERVER_COORDINATOR_TENSORS_CREATION_H
#define GW_SERVER_COORDINATOR_TENSORS_CREATION_H

#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

/* Sends CREATE. A checkpoint's tensor goes on from its saved step and hyperparameters. */
void gw_catalog_make(gw_catalog *catalog, gw_entry *entry);

/* Sends AMEND, with the entry's present options and lease. */
void gw_catalog_amend(gw_catalog *catalog, gw_entry *entry);

/* In a new epoch, the answers that engines owed for the last one may never come. */
void gw_catalog_ask_again(gw_catalog *catalog);

/*
 * Sends every entry to a server that joins a running job. Its answers are ignored: it has no
 * partition yet, and the epoch is about to end.
 */
void gw_catalog_introduce(const gw_catalog *catalog, gw_member *server);

#endif
