/* The schedules, against values worked out from their formulas. */
#include <math.h>

#include "server/optim/kernels.h"
#include "tests/unit/check.h"

static const struct {
    gw_schedule schedule;
    uint64_t done; /* steps after the warmup */
    double rate;
} points[] = {
    {GW_SCHEDULE_CONSTANT, 0, 10},
    {GW_SCHEDULE_CONSTANT, 1000, 10},
    {GW_SCHEDULE_STEP, 0, 10},
    {GW_SCHEDULE_STEP, 6, 10},
    {GW_SCHEDULE_STEP, 7, 5},
    {GW_SCHEDULE_STEP, 13, 5},
    {GW_SCHEDULE_STEP, 21, 1.25},
    {GW_SCHEDULE_STEP, 70, 10.0 / 1024},
    {GW_SCHEDULE_STEP, UINT64_C(1) << 62, 0},
    {GW_SCHEDULE_LINEAR, 0, 10},
    {GW_SCHEDULE_LINEAR, 15, 8},
    {GW_SCHEDULE_LINEAR, 59, 2 + 8.0 / 60},
    {GW_SCHEDULE_LINEAR, 60, 2},
    {GW_SCHEDULE_LINEAR, 61, 2},
    {GW_SCHEDULE_POLY, 0, 10},
    {GW_SCHEDULE_POLY, 30, 3},
    {GW_SCHEDULE_POLY, 45, 2.125},
    {GW_SCHEDULE_POLY, 60, 2},
    {GW_SCHEDULE_POLY, 90, 2},
    {GW_SCHEDULE_COSINE, 0, 10},
    {GW_SCHEDULE_COSINE, 20, 8},
    {GW_SCHEDULE_COSINE, 30, 6},
    {GW_SCHEDULE_COSINE, 40, 4},
    {GW_SCHEDULE_COSINE, 60, 2},
    {GW_SCHEDULE_COSINE, 120, 2},
};

static gw_hyper hyper_of(gw_schedule schedule, uint64_t warmup)
{
    return (gw_hyper){.schedule = schedule,
                      .lr = 10,
                      .lr_end = 2,
                      .power = 3,
                      .gamma = 0.5,
                      .step_size = 7,
                      .steps = warmup + 60,
                      .warmup = warmup};
}

static void check_rate(gw_hyper hyper, uint64_t step, double expected)
{
    double rate = gw_schedule_rate(&hyper, step);
    CHECK_THAT(fabs(rate - expected) < 1e-13, "schedule %u at step %llu gave %.17g, not %.17g",
               hyper.schedule, (unsigned long long)step, rate, expected);
}

int main(void)
{
    for (size_t i = 0; i < sizeof points / sizeof *points; i++) {
        check_rate(hyper_of(points[i].schedule, 0), points[i].done, points[i].rate);
        check_rate(hyper_of(points[i].schedule, 5), points[i].done + 5, points[i].rate);
    }
    for (int schedule = 0; schedule < GW_SCHEDULE_COUNT; schedule++)
        for (uint64_t step = 0; step < 5; step++)
            check_rate(hyper_of(schedule, 5), step, 2.0 * (double)step);
    return 0;
}
