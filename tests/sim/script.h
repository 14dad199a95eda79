/* The calls that one trainer's program makes after it has connected. */
#ifndef GW_SIM_SCRIPT_H
#define GW_SIM_SCRIPT_H

#include "client/core/trainer.h"

typedef struct sim_call {
    gw_op_kind kind;
    uint32_t tensor, plane, epoch;
    uint32_t iterations; /* that the program has run in this epoch, before the call's own */
    gw_time think;       /* before the call */
    bool waits;          /* afterwards, for every request so far, oldest first */
} sim_call;

/* Appends sim_calls, from the given epoch to the close. Unless it `trains`, it only declares. */
void sim_script_draw(gw_buf *script, uint32_t rank, uint32_t epoch, bool trains);

#endif
