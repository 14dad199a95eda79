#include "perf/fabric/statistics.h"

#include <math.h>
#include <stdlib.h>

enum { OUTLIERS = 2 };

static double pace_of(const gw_flight *flights, size_t first, size_t last)
{
    return (double)(flights[last].completed - flights[first].posted) / (double)(last - first + 1);
}

/*
 * One pass of Dinkelbach's method. A pace is nanoseconds per message. Returns the pace of the run
 * of consecutive messages that is furthest ahead of `pace`.
 */
static double improve_pace(const gw_flight *flights, size_t count, double pace)
{
    double latest = -INFINITY, most = -INFINITY, best = pace;
    for (size_t last = 0, first = 0; last < count; last++) {
        double lag = (double)(flights[last].posted - flights[0].posted) - pace * (double)last;
        if (lag > latest) {
            latest = lag;
            first = last;
        }
        double own = pace_of(flights, first, last),
               gain = (pace - own) * (double)(last - first + 1);
        if (gain > most) {
            most = gain;
            best = own;
        }
    }
    return best;
}

/* Dinkelbach's method takes a few passes where trying every run would take `count` of them. */
double gw_peak_rate(const gw_flight *flights, size_t count)
{
    double pace = pace_of(flights, 0, count - 1);
    for (double better; (better = improve_pace(flights, count, pace)) < pace;)
        pace = better;
    return GW_SECOND / pace;
}

static double microseconds(const gw_flight *flight)
{
    return (double)(flight->completed - flight->posted) / 1e3;
}

static int compare(const void *a, const void *b)
{
    return (microseconds(a) > microseconds(b)) - (microseconds(a) < microseconds(b));
}

static double percentile(const gw_flight *sorted, size_t count, size_t per_mille)
{
    return microseconds(&sorted[(count * per_mille + 999) / 1000 - 1]);
}

void gw_latency_figures(gw_flight *flights, size_t count, double figures[GW_LATENCY_FIGURES])
{
    size_t kept = count - OUTLIERS;
    double mean = 0, variance = 0;
    qsort(flights, count, sizeof *flights, compare);
    for (size_t i = 0; i < kept; i++)
        mean += microseconds(&flights[i]) / (double)kept;
    for (size_t i = 0; i < kept; i++)
        variance += pow(microseconds(&flights[i]) - mean, 2) / (double)kept;
    figures[0] = microseconds(flights);
    figures[1] = microseconds(&flights[count - 1]);
    figures[2] = (microseconds(&flights[(kept - 1) / 2]) + microseconds(&flights[kept / 2])) / 2;
    figures[3] = mean;
    figures[4] = sqrt(variance);
    figures[5] = percentile(flights, count, 990);
    figures[6] = percentile(flights, count, 999);
}
