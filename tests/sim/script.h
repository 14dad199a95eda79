/* The calls that one trainer's program makes after it has connected. */
#ifndef GW_SIM_SCRIPT_H
#define GW_SIM_SCRIPT_H

#include "client/core/trainer.h"

/*
 * Whether a GW_OP_SET_UNSAVED says that the program has unsaved state. SIM_CLEAR_IF_WANTED goes by
 * the answer to the GW_OP_SAVE_WANTED before it.
 */
typedef enum { SIM_MARK, SIM_CLEAR, SIM_CLEAR_IF_WANTED } sim_marking;

typedef struct sim_call {
    gw_op_kind kind;
    uint32_t tensor, plane, epoch;
    sim_marking marking;
    uint32_t iterations; /* that the program has run in this epoch, before the call's own */
    gw_time think;       /* before the call */
    bool waits;          /* afterwards, for every request so far, oldest first */
} sim_call;

/* Appends sim_calls, from the given epoch to the close. Unless it `trains`, it only declares. */
void sim_script_draw(gw_buf *script, uint32_t rank, uint32_t epoch, bool trains);

#endif
