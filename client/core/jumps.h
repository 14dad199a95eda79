/* The steps that a trainer has jumped over; see jumps.c. */
#ifndef GW_CLIENT_CORE_JUMPS_H
#define GW_CLIENT_CORE_JUMPS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct gw_tensor_jumps {
    uint64_t steps;  /* jumped over in all */
    uint64_t pushes; /* made after the trainer's jump of this number: */
    uint64_t after;
} gw_tensor_jumps;

typedef struct gw_jumps {
    uint64_t count;
    uint64_t last_op;  /* the newest request at the time of the last jump */
    bool under_quorum; /* some jump was */

    /* Of the tensors that have been pushed since the last jump: */
    bool any_pushed;
    bool uneven;    /* they have not all jumped over as many steps as the first, */
    uint64_t steps; /* which are these */
} gw_jumps;

#endif
