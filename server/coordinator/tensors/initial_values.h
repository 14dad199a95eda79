/*
 * Elects the root: the one trainer that supplies a tensor's initial values. The gw_on_ functions
 * return false for a breach of protocol.
 */
#ifndef GW_SERVER_COORDINATOR_TENSORS_INITIAL_VALUES_H
#define GW_SERVER_COORDINATOR_TENSORS_INITIAL_VALUES_H

#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

/* The rank that is to supply the entry's initial values, or UINT32_MAX if none will. */
uint32_t gw_initial_values_root(const gw_catalog *catalog, const gw_entry *entry);

bool gw_on_ask_initial(gw_catalog *catalog, gw_member *trainer, const gw_initial_body *ask);
bool gw_on_supplied(gw_catalog *catalog, gw_member *trainer, const gw_initial_body *supplied);

/* Elects a root, or gives up on one, for each tensor that is waiting. */
void gw_initial_values_review(gw_catalog *catalog);

#endif
