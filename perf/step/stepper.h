/* One trainer's tensors and buffers in `gradwire perf step`, and a step on them. */
#ifndef GW_PERF_STEP_STEPPER_H
#define GW_PERF_STEP_STEPPER_H

#include "perf/step/options.h"
#include "perf/support/pattern.h"

typedef struct gw_stepper {
    gw_client *client;
    const gw_step_options *options;
    gw_error *err;
    gw_history history;
    char settings[GW_STEP_SETTINGS];
    size_t count; /* elements in all tensors */
    void *gradient, *values;
    struct gw_stepper_part *parts;
} gw_stepper;

/*
 * Allocates the buffers and declares the tensors. Needs `client`, `options` and `err` set. With
 * `in_place` one buffer serves for gradients and values. gw_stepper_close() must always follow.
 */
gw_status gw_stepper_open(gw_stepper *stepper, uint64_t size, bool in_place);

gw_status gw_stepper_run(gw_stepper *stepper, uint64_t steps);

/* Counts this trainer's wrong values. The stepper's error describes the first. */
gw_status gw_stepper_check(gw_stepper *stepper, uint64_t *wrong);

/* Gives the tensors and the registered memory back, for the next size. */
gw_status gw_stepper_drop(gw_stepper *stepper);

void gw_stepper_close(gw_stepper *stepper);

#endif
