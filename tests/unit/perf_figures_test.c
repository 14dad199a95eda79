/* The benchmarks' arithmetic, on times that are made up. */
#include <math.h>

#include "common/base/list.h"
#include "common/base/random.h"
#include "perf/fabric/statistics.h"
#include "perf/step/breakdown.h"
#include "perf/support/spread.h"
#include "server/runtime/job_status.h"
#include "tests/unit/check.h"

#define CHECK_NEAR(got, due)                                                                       \
    CHECK_THAT(fabs((got) - (due)) <= 1e-9 * fabs(due), "%g is not %g", (got), (double)(due))

static double peak_by_trying_every_run(const gw_flight *flights, size_t count)
{
    double peak = 0;
    for (size_t first = 0; first < count; first++)
        for (size_t last = first; last < count; last++)
            peak = fmax(peak, (double)(last - first + 1) /
                                  gw_seconds(flights[last].completed - flights[first].posted));
    return peak;
}

static void peak_is_that_of_the_best_run(void)
{
    gw_flight flights[200];
    for (uint64_t seed = 0; seed < 100; seed++) {
        size_t depth = 1 + seed % 16;
        gw_time now = GW_SECOND;
        for (size_t i = 0; i < GW_LENGTH(flights); i++) {
            flights[i].posted = i < depth ? GW_SECOND : flights[i - depth].completed;
            flights[i].completed = now += 100 + gw_mix(1000 * seed + i) % 5000;
        }
        CHECK_NEAR(gw_peak_rate(flights, GW_LENGTH(flights)),
                   peak_by_trying_every_run(flights, GW_LENGTH(flights)));
    }
}

static void latency_leaves_the_two_slowest_out_of_the_middle(void)
{
    gw_flight flights[1000];
    for (size_t i = 0; i < GW_LENGTH(flights); i++)
        flights[i] = (gw_flight){i, i + 1000 * (i * 7 % 1000 + 1)};
    const double due[] = {1, 1000, 499.5, 499.5, sqrt((998.0 * 998 - 1) / 12), 990, 999};
    double figures[GW_LATENCY_FIGURES];
    gw_latency_figures(flights, GW_LENGTH(flights), figures);
    for (size_t i = 0; i < GW_LATENCY_FIGURES; i++)
        CHECK_NEAR(figures[i], due[i]);
}

static void check_breakdown(gw_costs costs, const char *busiest, const char *bottleneck,
                            double update)
{
    costs.steps = 10;
    costs.elapsed = costs.engine_count = 1;
    costs.trainer_count = 4;
    json_t *breakdown = gw_breakdown(&costs), *seconds = json_object_get(breakdown, "seconds");
    CHECK_HAS(gw_text_at(breakdown, "busiest"), busiest);
    CHECK_HAS(gw_text_at(breakdown, "bottleneck"), bottleneck);
    CHECK_NEAR(gw_number_at(seconds, "update"), update);
    CHECK_NEAR(gw_number_at(seconds, "wire") + gw_number_at(seconds, "accumulate") + update +
                   gw_number_at(seconds, "waiting"),
               0.1);
    json_decref(breakdown);
}

static void the_bottleneck_is_in_the_busiest_resource(void)
{
    gw_costs costs = {.wire = 0.3, .update = 0.6, .servers = 0.9, .trainers = 1, .cpu_count = 64};
    check_breakdown(costs, "engines", "update", 0.06);
    costs.cpu_count = 2;
    check_breakdown(costs, "cores", "wire", 0.03);
    costs.servers = 0.45; /* the engine was off its core for half of its busy time */
    costs.cpu_count = 64;
    check_breakdown(costs, "engines", "waiting", 0.03);
    costs.trainers = 3.6;
    check_breakdown(costs, "trainers", "wire", 0);
}

int main(void)
{
    peak_is_that_of_the_best_run();
    latency_leaves_the_two_slowest_out_of_the_middle();
    the_bottleneck_is_in_the_busiest_resource();
    return 0;
}
