#include "server/stopwatch.h"

static const gw_kernels *real;
static gw_kernels timed;
static _Thread_local gw_time accumulating, updating;

static void accumulate(const gw_sum *sum, float *out)
{
    gw_time start = gw_clock();
    real->accumulate(sum, out);
    accumulating += gw_clock() - start;
}

static size_t find_nonfinite(gw_dtype dtype, const void *data, size_t count)
{
    gw_time start = gw_clock();
    size_t at = real->find_nonfinite(dtype, data, count);
    accumulating += gw_clock() - start;
    return at;
}

static double squares(const float *data, size_t count)
{
    gw_time start = gw_clock();
    double sum = real->squares(data, count);
    accumulating += gw_clock() - start;
    return sum;
}

static void update(const gw_sum *sum, const gw_update *step)
{
    gw_time start = gw_clock();
    real->update(sum, step);
    updating += gw_clock() - start;
}

const gw_kernels *gw_stopwatch_wrap(const gw_kernels *kernels)
{
    if (!kernels)
        return NULL;
    real = kernels;
    timed = *kernels;
    timed.accumulate = accumulate;
    timed.find_nonfinite = find_nonfinite;
    timed.squares = squares;
    timed.update = update;
    return &timed;
}

gw_time_split gw_stopwatch_read(const gw_loop *loop)
{
    gw_time busy = gw_clock() - loop->started - loop->waited;
    return (gw_time_split){accumulating, updating, busy - accumulating - updating, loop->waited};
}
