/* Time, in nanoseconds. Protocol logic is handed a pointer to "now" and never reads a clock. */
#ifndef GW_COMMON_BASE_CLOCK_H
#define GW_COMMON_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

typedef uint64_t gw_time;

#define GW_MS UINT64_C(1000000)
#define GW_SECOND UINT64_C(1000000000)

/* The interval at which event loops run their tickers, which check deadlines. */
#define GW_TICK (50 * GW_MS)

static inline gw_time gw_clock_of(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (gw_time)now.tv_sec * GW_SECOND + (gw_time)now.tv_nsec;
}

static inline gw_time gw_clock(void)
{
    return gw_clock_of(CLOCK_MONOTONIC);
}

static inline void gw_sleep(gw_time time)
{
    if (time)
        nanosleep(&(struct timespec){(time_t)(time / GW_SECOND), (long)(time % GW_SECOND)}, NULL);
}

static inline double gw_seconds(gw_time time)
{
    return (double)time / GW_SECOND;
}

#endif
