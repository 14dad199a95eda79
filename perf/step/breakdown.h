/* Where a step's time goes, and what limits it. */
#ifndef GW_PERF_STEP_BREAKDOWN_H
#define GW_PERF_STEP_BREAKDOWN_H

#include <jansson.h>

/* Seconds over a run of steps, summed over processes. */
typedef struct gw_costs {
    double steps, elapsed;
    double wire, accumulate, update; /* the engines' busy time */
    double servers, trainers;        /* processor time */
    double engine_count, trainer_count, cpu_count;
} gw_costs;

/*
 * Finds the busiest of the cores, the engines and the trainers, and splits a step as that one
 * spends it. The bottleneck is its largest part, or waiting if it has time to spare.
 */
json_t *gw_breakdown(const gw_costs *costs);

#endif
