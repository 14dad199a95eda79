/*
 * State that only the trainers have, such as that of an optimizer which runs on them. The program
 * sets a mark while the servers lack some of it, and clears the mark once it has written it there.
 *
 * The coordinator hears once that such state exists (UNSAVED), and from then on takes the servers
 * to lack it, except at the steps that a trainer lists when its mark is clear (FLUSHED). So setting
 * the mark again needs no message, and a trainer that dies before it can do so misleads nobody.
 */
#ifndef GW_CLIENT_CORE_STEPS_UNSAVED_H
#define GW_CLIENT_CORE_STEPS_UNSAVED_H

#include "client/core/base/member.h"

typedef struct gw_unsaved gw_unsaved;

/* Returns NULL if memory ran out. free() releases the result. */
gw_unsaved *gw_unsaved_new(void);

/*
 * Runs a GW_OP_SET_UNSAVED. Returns false if it waits for the coordinator to acknowledge a new
 * name, which must happen before the program's next step.
 */
bool gw_unsaved_set(gw_trainer *trainer, gw_op *op);

/* Takes that acknowledgement. */
void gw_unsaved_noted(gw_trainer *trainer, uint64_t id);

/* For each step that a tensor begins. */
void gw_unsaved_note_step(gw_trainer *trainer);
bool gw_unsaved_is_marked(const gw_trainer *trainer);

/* Whether there is such state, and a step has begun since the servers last had all of it. */
bool gw_unsaved_may_be_behind(const gw_trainer *trainer);

/* Sends FLUSHED, if the mark is clear and the coordinator does not know that for these steps. */
void gw_unsaved_report(gw_trainer *trainer);

#endif
