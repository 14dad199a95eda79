/* Trainers declare and drop tensors. The gw_on_ functions return false for a breach of protocol. */
#ifndef GW_SERVER_COORDINATOR_TENSORS_DECLARATIONS_H
#define GW_SERVER_COORDINATOR_TENSORS_DECLARATIONS_H

#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

bool gw_on_declare(gw_catalog *catalog, gw_member *trainer, const gw_declaration *request);

/* `created->id` has the engine's epoch in its upper half, and the tensor in its lower. */
bool gw_on_created(gw_catalog *catalog, gw_member *server, const gw_outcome *created);

bool gw_on_drop(gw_catalog *catalog, gw_member *trainer, uint32_t tensor);

/* Ends every use of a tensor by a rank that has closed or died. */
void gw_declarations_forget_rank(gw_catalog *catalog, uint32_t rank);

#endif
