/*
 * A tensor's queue of requests: choosing the first transfer of each, and going on to the next when
 * it ends. A request may first ask the coordinator about initial values, supply them, and ask the
 * engines which step comes next. completion.h decides what follows each transfer.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_TENSOR_H
#define GW_CLIENT_CORE_REQUESTS_TENSOR_H

#include "client/core/base/member.h"

/* Queues the request on its tensor, and starts it if it is the only one. */
void gw_handle_submit(gw_op *op);

/*
 * Starts the running request, or its next transfer. Refuses those that the program has made in the
 * wrong order.
 */
void gw_handle_proceed(gw_handle *tensor);

/*
 * Ends the running request with `outcome`, or with the handle's `result` if that is NULL, and
 * starts the next. If there is none, the handle may have been freed.
 */
void gw_handle_finish(gw_handle *tensor, const gw_error *outcome);

/* Ends every request of the tensor. */
void gw_handle_fail_all(gw_handle *tensor, const gw_error *why);

/* Tells the coordinator that the engines have this trainer's initial values. */
void gw_handle_report_supplied(gw_handle *tensor);

/* The engines have answered the running write. */
void gw_handle_write_done(gw_handle *tensor);

/* Takes the coordinator's answer to a WRITING. */
void gw_handle_on_writing(gw_trainer *trainer, const gw_writing *answer);

/* Takes the coordinator's answer about initial values. */
void gw_handle_on_verdict(gw_handle *tensor, const gw_initial_body *answer);

#endif
