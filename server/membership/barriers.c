/* Barriers, and the numbers that an all-reduce brings to one. */
#include "server/membership/state.h"

#include <math.h>

bool gw_on_barrier(gw_member *trainer, const gw_barrier_body *barrier)
{
    gw_coordinator *c = trainer->coordinator;
    if (trainer->in_barrier || barrier->count != c->view.barriers + 1)
        return false;
    trainer->in_barrier = true;
    trainer->digest = barrier->digest;
    trainer->reduction = barrier->reduction;
    trainer->numbers.size = 0;
    gw_buf_add(&trainer->numbers, barrier->numbers.data, barrier->numbers.size);
    c->barrier_since = gw_now(c);
    return true;
}

static void describe(const gw_member *trainer, gw_error *err)
{
    static const char *const names[] = {"sum", "mean", "min", "max"};
    size_t count = trainer->numbers.size / sizeof(double);
    gw_append(err->text, sizeof err->text, "rank %u ", trainer->index);
    if (count)
        gw_append(err->text, sizeof err->text, "asked for the %s of %zu number%s",
                  names[trainer->reduction], count, count == 1 ? "" : "s");
    else
        gw_append(err->text, sizeof err->text, "entered a plain barrier");
}

static gw_status check_alike(const gw_member *first, const gw_member *m, gw_error *err)
{
    if (m->numbers.failed)
        return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory for an all-reduce");
    if (m->numbers.size == first->numbers.size &&
        (!m->numbers.size || m->reduction == first->reduction))
        return GW_OK;
    gw_error_set(err, GW_ERR_MISMATCH, "%s", "");
    describe(first, err);
    gw_append(err->text, sizeof err->text, ", and ");
    describe(m, err);
    gw_append(err->text, sizeof err->text, "; make the same call on every rank");
    return err->status;
}

static double combine(gw_reduction reduction, double a, double b)
{
    if (reduction == GW_REDUCE_SUM || reduction == GW_REDUCE_MEAN || isnan(a) || isnan(b))
        return a + b;
    return reduction == GW_REDUCE_MIN ? fmin(a, b) : fmax(a, b);
}

/* In rank order, into the numbers of `first`. */
static gw_status reduce(gw_member *first, gw_error *err)
{
    const gw_coordinator *c = first->coordinator;
    double *result = (double *)(void *)first->numbers.data, ranks = 0;
    size_t count = first->numbers.size / sizeof *result;
    for (const gw_member *m = first; m < c->servers; m++) {
        const double *numbers = (const double *)(const void *)m->numbers.data;
        if (!m->in_barrier)
            continue;
        if (check_alike(first, m, err))
            return err->status;
        for (size_t i = 0; m != first && i < count; i++)
            result[i] = combine(first->reduction, result[i], numbers[i]);
        ranks++;
    }
    for (size_t i = 0; first->reduction == GW_REDUCE_MEAN && i < count; i++)
        result[i] /= ranks;
    return GW_OK;
}

/* If all made the same pushes, their step counters are right and need not be fetched again. */
void gw_barrier_review(gw_coordinator *c)
{
    gw_member *first = NULL;
    bool even = !c->uneven;
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        if (gw_active(m))
            return;
        first = first || !m->in_barrier ? first : m;
        even &= !m->in_barrier || m->digest == first->digest;
    }
    if (!first || c->view.paused)
        return;
    gw_error err;
    gw_msg release = {.type = GW_MSG_RELEASE,
                      .barrier = {.count = ++c->view.barriers, .digest = even}};
    release.barrier.status = reduce(first, &err);
    if (release.barrier.status)
        release.barrier.text = err.text;
    else
        release.barrier.numbers = gw_buf_bytes(&first->numbers);
    c->uneven = false;
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        m->in_barrier = false;
        gw_member_tell(m, &release);
    }
}
