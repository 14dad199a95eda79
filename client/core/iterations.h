/* What a trainer keeps in order to say where its iterations end. */
#ifndef GW_CLIENT_CORE_ITERATIONS_H
#define GW_CLIENT_CORE_ITERATIONS_H

#include <stdbool.h>

#include "common/base/clock.h"

/* One tensor's part. An asynchronous tensor uses only `ever_trained`. */
typedef struct gw_tensor_iteration {
    uint32_t steps, stride;    /* taken in the open iteration, and in the one before */
    uint32_t empty, slack;     /* of each of those, the last ones, which dropped backward passes */
    bool trained, was_trained; /* pushed in each of those, other than to drop a backward pass */
    bool ever_trained;
    uint64_t declared_at; /* its step as the coordinator knew it then */
    uint64_t ended_at;    /* its step when the latest iteration ended; 0 if it had taken none */
    uint64_t snapshot_at; /* its step in the checkpoint that waits for attached state */
} gw_tensor_iteration;

typedef enum {
    GW_UNPAUSED,
    GW_PAUSING, /* at an iteration's end, until its steps have closed */
    GW_PAUSED   /* the coordinator has been told, and has yet to say PROCEED */
} gw_pause_state;

typedef struct gw_iterations {
    bool open;            /* a step has been taken since the last end */
    bool by_call;         /* the program calls gw_end_iteration(), so nothing else ends one */
    bool by_optimizer;    /* the program steps gradwire.torch's optimizers */
    bool irregular;       /* some tensor has stood idle and come back */
    bool between_steps;   /* since its last step, the program has declared or attached something */
    bool ends_late;       /* it did so at the end of its last iteration, and is taken to again */
    bool has_saved;       /* since its last step, it has asked for a checkpoint */
    bool has_ended;       /* any iteration */
    uint32_t last_tensor; /* 1 + the one that took the last step, or 0 */
    gw_time last_step_at;

    bool listed;      /* the coordinator can work out the latest end from the last list it got, */
    uint64_t repeats; /* and this many iterations since */

    gw_pause_state state;
    bool wished;  /* a checkpoint waits for the next end */
    bool offered; /* it has paused since its last step */
    uint64_t due; /* the step of a periodic checkpoint that has yet to be taken up, or 0 */
    uint64_t pauses;
    gw_time pausing_since;
    unsigned given_up; /* pauses in a row whose steps did not close */
} gw_iterations;

/* State that only the trainers have, such as a local optimizer's. See unsaved.c. */
typedef struct gw_unsaved {
    bool marked;  /* the servers lack some of it now */
    bool stepped; /* a tensor has taken a step since the coordinator heard that they have it all */
    char names[256]; /* all that the coordinator has been told of, each followed by ", " */
} gw_unsaved;

#endif
