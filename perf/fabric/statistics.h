/* perftest's figures, from the times of single messages. */
#ifndef GW_PERF_FABRIC_STATISTICS_H
#define GW_PERF_FABRIC_STATISTICS_H

#include <stddef.h>

#include "common/base/clock.h"

/* When a message was posted, and when it was seen to be complete. */
typedef struct gw_flight {
    gw_time posted, completed;
} gw_flight;

/* Messages a second in the best run of consecutive ones, from its first post to its last end. */
double gw_peak_rate(const gw_flight *flights, size_t count);

enum { GW_LATENCY_FIGURES = 7 };

/*
 * Microseconds: the least, the most, the median, the mean, the deviation and the 99th and 99.9th
 * percentiles. The middle three leave out the two slowest. Sorts the flights, of which there must
 * be at least three.
 */
void gw_latency_figures(gw_flight *flights, size_t count, double figures[GW_LATENCY_FIGURES]);

#endif
