/* What the engines' reports add up to: recent rates, and how long steps have waited for whom. */
#ifndef GW_SERVER_COORDINATOR_GAUGES_H
#define GW_SERVER_COORDINATOR_GAUGES_H

#include "server/coordinator/coordinator.h"

typedef struct gw_gauges gw_gauges;

/* For each second of the last 5 to 10. */
typedef struct gw_rates {
    double bytes_in, bytes_out;
    double accumulate, update, wire; /* seconds */
} gw_rates;

/* Files an engine's report in c->reports. */
void gw_gauges_take(gw_coordinator *c, const gw_report *report);

uint64_t gw_job_step(const gw_coordinator *c);
double gw_steps_per_second(const gw_coordinator *c);
gw_rates gw_engine_rates(const gw_coordinator *c, uint32_t engine);

/* The sum of the engines' last reports. */
gw_table_size gw_table_total(const gw_coordinator *c, uint32_t tensor);

/* How long steps have waited for the rank: in all, and as a share of the last 5 to 10 seconds. */
gw_time gw_rank_delay(const gw_coordinator *c, uint32_t rank);
double gw_rank_delay_share(const gw_coordinator *c, uint32_t rank);

void gw_gauges_begin_epoch(gw_coordinator *c);

/* Makes room for this many engines more. */
bool gw_gauges_grow(gw_coordinator *c, uint32_t engines);

void gw_gauges_free(gw_gauges *gauges);

#endif
