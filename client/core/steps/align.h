/*
 * Falling into step. A replacement joins each tensor above the open step, and a trainer that a
 * quorum has overtaken jumps ahead in each. Either can end up an iteration further on in one tensor
 * than in another, and would then wait in the first for trainers that wait for it in the second.
 * Engines send AWAITED for each step that waits for it, and while the program is blocked on a push
 * it skips those steps. No gradient is lost, since it has made none for them.
 *
 * A slow lane or a slow peer looks the same from here, and a needless skip makes a gradient a step
 * old. So only a replacement's first push skips at once, and others after a short wait. Once two
 * pushes of a tensor have gone through with no skip, the trainer counts as in step there. It may
 * still be wrong, if the others were running ahead or absent, but skipping is then a last resort.
 *
 * Under mode=async with a bound on staleness it is pulls that wait, and a skip advances `clock`.
 */
#ifndef GW_CLIENT_CORE_STEPS_ALIGN_H
#define GW_CLIENT_CORE_STEPS_ALIGN_H

#include "client/core/base/member.h"

typedef struct gw_align gw_align;
typedef struct gw_tensor_align gw_tensor_align;

/* These return NULL if memory ran out. free() releases the first. */
gw_align *gw_align_new(void);
gw_tensor_align *gw_tensor_align_new(gw_handle *tensor);

/* Takes NULL. */
void gw_tensor_align_free(gw_tensor_align *align);
bool gw_align_in_step(const gw_handle *tensor);

/* Puts the tensor on the trainer's `joining` list, if this trainer may be out of step. */
void gw_align_join(gw_handle *tensor);

/* For the start of a push or a decision. Includes gw_align_join(). */
void gw_align_push(gw_handle *tensor);

/* Takes an AWAITED message. */
void gw_align_note(gw_trainer *trainer, const gw_awaited_body *awaited);

/* For a barrier, from which staleness is counted anew. */
void gw_align_reset_clocks(gw_trainer *trainer);

/* Skips the awaited steps, if the program has been blocked for long enough. */
void gw_align_progress(gw_trainer *trainer);

#endif
