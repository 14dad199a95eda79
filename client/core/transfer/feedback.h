/*
 * compress=int8: a site uploads the change since its last pull, and adds what rounding left out
 * (the residual) to its next upload. One fp32 array serves for both. From a pull to the next push
 * it has the pulled values less the residual, and from then on the new residual.
 */
#ifndef GW_CLIENT_CORE_TRANSFER_FEEDBACK_H
#define GW_CLIENT_CORE_TRANSFER_FEEDBACK_H

#include "client/core/connections/parts.h"

typedef struct gw_feedback gw_feedback;

/* Returns NULL if memory ran out. */
gw_feedback *gw_feedback_new(void);

/* Takes NULL. */
void gw_feedback_free(gw_feedback *feedback);

/* Fails if the tensor is compressed, and has no values of that round to take the change from. */
gw_status gw_feedback_check(const gw_handle *tensor, uint64_t round, gw_error *err);

/* Replaces a chunk's payload with its compressed change. Returns false if memory ran out. */
bool gw_feedback_compress(gw_part *part, uint64_t chunk, gw_payload *payload, gw_msg *data);

/* For the end of the tensor's upload. Keeps the residual. */
void gw_feedback_pushed(gw_handle *tensor);

/*
 * For the end of a pull. The residual is dropped unless the tensor's last upload `counted`. Sets
 * `outcome` if memory runs out.
 */
void gw_feedback_pulled(gw_handle *tensor, bool counted, gw_error *outcome);

#endif
