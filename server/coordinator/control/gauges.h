/*
 * The engines' reports, and what they add up to: recent rates, and how long steps have waited for
 * each rank.
 */
#ifndef GW_SERVER_COORDINATOR_CONTROL_GAUGES_H
#define GW_SERVER_COORDINATOR_CONTROL_GAUGES_H

#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/tensors/catalog.h"

/* Amounts for each second, over the last 5 to 10 seconds. */
typedef struct gw_rates {
    double bytes_in, bytes_out;
    double accumulate, update, wire; /* seconds */
} gw_rates;

typedef struct gw_gauges {
    gw_job *job;
    gw_members *members;
    gw_catalog *catalog;
    gw_contents *contents;

    gw_report *reports; /* each engine's last, without its lists; NULL until the job is placed */
    struct gw_gauge_history *history; /* NULL until the first report */
} gw_gauges;

void gw_gauges_free(gw_gauges *gauges);

/* Starts with an empty report for each engine. False if memory ran out. */
bool gw_gauges_start(gw_gauges *gauges, uint32_t engines);

/* Makes room for this many more engines than the view has. False if memory ran out. */
bool gw_gauges_grow(gw_gauges *gauges, uint32_t engines);

/* The sum of the engines' last reports on a table. */
gw_table_size gw_table_total(const gw_gauges *gauges, uint32_t tensor);

void gw_gauges_take(gw_gauges *gauges, const gw_report *report);

/* Forgets the waits of the last epoch, and the engines that have gone. */
void gw_gauges_begin_epoch(gw_gauges *gauges);

/* The furthest step that has been reported, saved or restored. */
uint64_t gw_job_step(const gw_gauges *gauges);

double gw_steps_per_second(const gw_gauges *gauges);
gw_rates gw_engine_rates(const gw_gauges *gauges, uint32_t engine);

/* How long steps have waited for the rank, in all. */
gw_time gw_rank_delay(const gw_gauges *gauges, uint32_t rank);

/* The same, as a share of the last 5 to 10 seconds. */
double gw_rank_delay_share(const gw_gauges *gauges, uint32_t rank);

#endif
