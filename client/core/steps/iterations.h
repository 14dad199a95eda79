/*
 * Where a trainer's iterations end. The program says so with gw_end_iteration(); one that never
 * does ends an iteration just before it pushes a tensor for the second time.
 *
 * Checkpoints are taken at these ends. When one falls due or the coordinator wishes for one, the
 * trainer pauses there: it keeps its later steps queued, lets the earlier ones close, lists each
 * tensor's step, and waits for PROCEED. Otherwise it reports an end only if the coordinator could
 * not have predicted it, which lets the coordinator tell, after this trainer has died, whether the
 * servers stand between two iterations. It does not pause while it has state that the servers lack
 * (unsaved.h). Asynchronous tensors, scratch tensors and rounds have no iterations.
 */
#ifndef GW_CLIENT_CORE_STEPS_ITERATIONS_H
#define GW_CLIENT_CORE_STEPS_ITERATIONS_H

#include "client/core/base/member.h"

typedef struct gw_iterations gw_iterations;
typedef struct gw_tensor_iteration gw_tensor_iteration;

/* These return NULL if memory ran out. free() releases the result. */
gw_iterations *gw_iterations_new(void);
gw_tensor_iteration *gw_tensor_iteration_new(void);

/* Sees each request before it begins. Returns false if it must wait, and be offered again later. */
bool gw_iteration_admit(gw_trainer *trainer, const gw_op *op);

/* Takes a PROCEED message, which ends a pause or asks for one. */
void gw_iteration_proceed(gw_trainer *trainer, const gw_iteration_end *proceed);

/* Reports a pause once the steps before it have closed. */
void gw_iteration_progress(gw_trainer *trainer);

/* Begins or gives up a pause, as time passes. */
void gw_iteration_tick(gw_trainer *trainer);

/* Whether the trainer is pausing or has paused for a checkpoint. */
bool gw_iteration_is_pausing(const gw_trainer *trainer);

/*
 * Whether the trainer would pause at the end of the open iteration, or the last, were nothing
 * unsaved.
 */
bool gw_iteration_wants_save(const gw_trainer *trainer);

/* The tensor that began the latest step, or NULL. */
const gw_handle *gw_iteration_last_stepped(const gw_trainer *trainer);

#endif
