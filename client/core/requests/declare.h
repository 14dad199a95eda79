/* Declaring and dropping tensors, and setting up and releasing their handles. */
#ifndef GW_CLIENT_CORE_REQUESTS_DECLARE_H
#define GW_CLIENT_CORE_REQUESTS_DECLARE_H

#include "client/core/base/member.h"

/* Sends a GW_OP_DECLARE to the coordinator. */
void gw_declare_begin(gw_trainer *trainer, gw_op *op);

/*
 * Takes the answer. If gw_set() may have changed the tensor before this trainer's time, the request
 * goes on to ask the engines for its hyperparameters.
 */
void gw_declare_answered(gw_trainer *trainer, const gw_declaration *declared);

/* Runs a GW_OP_DROP. */
void gw_declare_drop(gw_trainer *trainer, gw_op *op);

/* Forgets a declared tensor, and ends its requests with `why`. */
void gw_handle_close(gw_handle *tensor, const gw_error *why);

/* Makes a handle ready for requests. `placed` is the spec that the engines know it by. */
gw_status gw_handle_setup(gw_trainer *trainer, gw_handle *tensor, uint32_t id,
                          const gw_spec *placed, gw_error *err);

/* Frees what gw_handle_setup() made, also after it has failed. */
void gw_handle_release(gw_handle *tensor);

#endif
