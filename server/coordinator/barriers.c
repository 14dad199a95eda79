/* Barriers: who takes part in one, and the numbers that an all-reduce brings to it. */
#include "server/coordinator/state.h"

#include <math.h>

static bool takes_part(const gw_member *m)
{
    return m->in_barrier && !m->standing.late;
}

/* ---- Numbers ---- */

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
        if (!takes_part(m))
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

/* ---- Late sites ----
 *
 * A site that joins running rounds starts its program from the top, while the others may be between
 * two all-reduces. Uploads are the one place in the program that all can name. So it first meets
 * them once a round has counted it and they too have uploaded for that round, in the call that has
 * the same number since the upload. Its earlier calls are answered at once, with its own numbers.
 */

static void release_alone(gw_member *site)
{
    gw_msg release = {.type = GW_MSG_RELEASE,
                      .barrier = {.alone = true, .numbers = gw_buf_bytes(&site->numbers)}};
    site->in_barrier = false;
    if (site->numbers.failed)
        gw_job_out_of_memory(site->coordinator);
    gw_member_tell(site, &release);
}

/* Of the live trainers that are not late, the one with the latest upload. NULL if there is none. */
static const gw_standing *furthest_site(const gw_coordinator *c)
{
    const gw_standing *found = NULL;
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (m->presence == GW_LIVE && !m->standing.late &&
            (!found || m->standing.uploaded > found->uploaded))
            found = &m->standing;
    return found;
}

static bool is_due_to_meet(const gw_standing *late, const gw_standing *others)
{
    return late->first_counted && others && late->first_counted <= others->uploaded;
}

/* When only late sites are left, the one that counted first is the one for the rest to meet. */
static void promote_first_counted(gw_coordinator *c)
{
    gw_standing *found = NULL;
    for (gw_member *m = c->trainers; m < c->servers; m++)
        if (m->presence == GW_LIVE && m->standing.first_counted &&
            (!found || m->standing.first_counted < found->first_counted))
            found = &m->standing;
    if (found)
        found->late = false;
}

/* The others are all in the barrier. A site whose call comes after theirs waits for their next. */
static void match_late_sites(gw_coordinator *c)
{
    const gw_standing *others = furthest_site(c);
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        if (!m->in_barrier || !m->standing.late || !is_due_to_meet(&m->standing, others))
            continue;
        if (m->standing.barriers < others->barriers)
            release_alone(m);
        else if (m->standing.barriers == others->barriers)
            m->standing.late = false;
    }
}

bool gw_barrier_awaits(const gw_member *trainer)
{
    return gw_active(trainer) &&
           (!trainer->standing.late ||
            is_due_to_meet(&trainer->standing, furthest_site(trainer->coordinator)));
}

/* ---- Barriers that a rank has trained past ----
 *
 * Every synchronous step waits for each initial rank that is neither in a barrier nor closed. So
 * one that closes after more steps than any in the barrier has taken them while those waited.
 */

void gw_barrier_note_close(gw_member *trainer, uint64_t steps)
{
    gw_closed_rank *furthest = &trainer->coordinator->furthest_closed;
    if (trainer->initial && steps > furthest->steps)
        *furthest = (gw_closed_rank){trainer->index, steps};
}

/* 1 + the rank that has, or 0. */
static uint32_t passed_by(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (m->in_barrier && m->initial && m->steps >= c->furthest_closed.steps)
            return 0;
    return c->furthest_closed.rank + 1;
}

/* ---- Entering and leaving ---- */

/* Under rounds, a late site's count includes the calls that it made alone. */
bool gw_on_barrier(gw_member *trainer, const gw_barrier_body *barrier)
{
    gw_coordinator *c = trainer->coordinator;
    if (trainer->in_barrier || (!gw_in_rounds(c) && barrier->count != c->view.barriers + 1))
        return false;
    trainer->in_barrier = true;
    trainer->digest = barrier->digest;
    trainer->steps = barrier->steps;
    trainer->reduction = barrier->reduction;
    trainer->numbers.size = 0;
    gw_buf_add(&trainer->numbers, barrier->numbers.data, barrier->numbers.size);
    trainer->standing.barriers++;
    if (trainer->standing.late && !trainer->standing.first_counted)
        release_alone(trainer);
    else
        c->barrier_since = gw_now(c);
    return true;
}

/* If all made the same pushes, their step counters are right and need not be fetched again. */
static void release_all(gw_member *first)
{
    gw_coordinator *c = first->coordinator;
    uint32_t passer = passed_by(c);
    bool even = !c->uneven;
    for (const gw_member *m = first; m < c->servers; m++)
        even &= !takes_part(m) || m->digest == first->digest;
    gw_error err;
    gw_msg release = {.type = GW_MSG_RELEASE,
                      .barrier = {.count = ++c->view.barriers, .digest = even}};
    release.barrier.status = reduce(first, &err);
    if (release.barrier.status)
        release.barrier.text = err.text;
    else
        release.barrier.numbers = gw_buf_bytes(&first->numbers);
    c->uneven = false;
    c->furthest_closed.steps = 0;
    for (gw_member *m = first; m < c->servers; m++) {
        if (!takes_part(m))
            continue;
        m->in_barrier = false;
        release.barrier.passed_by = m->initial ? passer : 0;
        gw_member_tell(m, &release);
    }
}

void gw_barrier_review(gw_coordinator *c)
{
    if (!furthest_site(c)) {
        c->furthest_closed.steps = 0; /* under linger, the next trainers start afresh */
        promote_first_counted(c);
    }
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (gw_active(m) && !m->standing.late)
            return;
    match_late_sites(c);
    gw_member *first = NULL;
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        if (gw_barrier_awaits(m))
            return;
        first = first || !takes_part(m) ? first : m;
    }
    if (first && !c->view.paused)
        release_all(first);
}
