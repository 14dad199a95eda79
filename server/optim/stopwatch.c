#include "server/optim/stopwatch.h"

static const gw_kernels *real;
static gw_kernels timed;
static _Thread_local gw_time accumulating, updating;
static _Thread_local gw_timeline *timeline;

static gw_time lap(const char *what, gw_time start, size_t elements)
{
    gw_time end = gw_clock();
    gw_timeline_work(timeline, what, start, end, elements);
    return end - start;
}

static void accumulate(const gw_sum *sum, float *out)
{
    gw_time start = gw_clock();
    real->accumulate(sum, out);
    accumulating += lap("accumulate", start, sum->count);
}

static double squares(const float *data, size_t count)
{
    gw_time start = gw_clock();
    double sum = real->squares(data, count);
    accumulating += lap("norm", start, count);
    return sum;
}

static uint32_t update(const gw_sum *sum, const gw_update *step)
{
    gw_time start = gw_clock();
    uint32_t overflowed = real->update(sum, step);
    updating += lap("update", start, sum->count);
    return overflowed;
}

const gw_kernels *gw_stopwatch_wrap(const gw_kernels *kernels)
{
    if (!kernels)
        return NULL;
    real = kernels;
    timed = *kernels;
    timed.accumulate = accumulate;
    timed.squares = squares;
    timed.update = update;
    return &timed;
}

void gw_stopwatch_record(gw_timeline *to)
{
    timeline = to;
}

gw_time_split gw_stopwatch_read(const gw_loop *loop)
{
    gw_time busy = gw_clock() - loop->started - loop->waited;
    return (gw_time_split){accumulating, updating, busy - accumulating - updating, loop->waited};
}
