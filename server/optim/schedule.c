/* Learning-rate schedules. */
#include "server/optim/kernels.h"

#include <math.h>

/* The share of lr - lr_end that is left `done` steps after the warmup. */
static double share_left(const gw_hyper *hyper, uint64_t done)
{
    uint64_t span = hyper->steps - hyper->warmup;
    double progress = done < span ? (double)done / (double)span : 1;
    if (hyper->schedule == GW_SCHEDULE_COSINE)
        return (1 + cos(M_PI * progress)) / 2;
    if (hyper->schedule == GW_SCHEDULE_POLY)
        return pow(1 - progress, hyper->power);
    return 1 - progress;
}

double gw_schedule_rate(const gw_hyper *hyper, uint64_t step)
{
    if (step < hyper->warmup)
        return hyper->lr * (double)step / (double)hyper->warmup;
    if (hyper->schedule == GW_SCHEDULE_CONSTANT)
        return hyper->lr;

    uint64_t done = step - hyper->warmup;
    if (hyper->schedule == GW_SCHEDULE_STEP) {
        uint64_t drops = done / hyper->step_size;
        return hyper->lr * pow(hyper->gamma, (double)drops);
    }
    return hyper->lr_end + (hyper->lr - hyper->lr_end) * share_left(hyper, done);
}
