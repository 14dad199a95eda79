/*
 * Calls by name (GW_OP_BY_NAME), on stored arrays and aliases. They run one at a time, beside all
 * other requests, so that no barrier or step delays them. The coordinator says which tensor on the
 * engines a name stands for, and the bytes then move as those of any tensor do.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_ARRAYS_H
#define GW_CLIENT_CORE_REQUESTS_ARRAYS_H

#include "client/core/base/member.h"

typedef struct gw_array_calls gw_array_calls;

/* Returns NULL if memory ran out. free() releases the result, after gw_arrays_close(). */
gw_array_calls *gw_arrays_new(void);

/* Queues a call, for gw_arrays_progress() to start. */
void gw_arrays_submit(gw_trainer *trainer, gw_op *op);
void gw_arrays_progress(gw_trainer *trainer);

/* Takes a FOUND message. */
void gw_arrays_found(gw_trainer *trainer, const gw_declaration *found);

/*
 * Fails every call with `why`, once the lanes are closed. If `reads` is not NULL, the calls that
 * only read go onto that list instead, to be submitted again.
 */
void gw_arrays_close(gw_trainer *trainer, const gw_error *why, gw_link *reads);

/* Whether the call changes nothing. */
bool gw_array_call_reads(const gw_op *op);

/* Whether any call is unfinished. */
bool gw_arrays_busy(const gw_trainer *trainer);

/* Whether the request is the pull or store that moves a call's bytes. */
bool gw_arrays_own_op(const gw_trainer *trainer, const gw_op *op);

/*
 * Whether a get may be pulling a tensor that is not declared here. No tensor may be declared
 * meanwhile, since it could be that one.
 */
bool gw_arrays_may_read_any(const gw_trainer *trainer);

#endif
