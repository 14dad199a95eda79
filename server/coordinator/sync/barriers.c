#include "server/coordinator/sync/barriers.h"

#include <math.h>
#include <stdlib.h>

#include "server/coordinator/members/outcome.h"

bool gw_barriers_init(gw_barriers *barriers)
{
    barriers->ranks = calloc(barriers->members->trainer_count, sizeof *barriers->ranks);
    return barriers->ranks;
}

void gw_barriers_free(gw_barriers *barriers)
{
    for (uint32_t rank = 0; barriers->ranks && rank < barriers->members->trainer_count; rank++)
        gw_buf_free(&barriers->ranks[rank].numbers);
    free(barriers->ranks);
}

static bool takes_part(const gw_barriers *barriers, const gw_member *m)
{
    return m->in_barrier && !barriers->ranks[m->index].late;
}

/* ---- Numbers ---- */

static void describe(const gw_barriers *barriers, const gw_member *trainer, gw_error *err)
{
    static const char *const names[] = {"sum", "mean", "min", "max"};
    size_t count = barriers->ranks[trainer->index].numbers.size / sizeof(double);
    gw_append(err->text, sizeof err->text, "rank %u ", trainer->index);
    if (count)
        gw_append(err->text, sizeof err->text, "asked for the %s of %zu number%s",
                  names[barriers->ranks[trainer->index].reduction], count, count == 1 ? "" : "s");
    else
        gw_append(err->text, sizeof err->text, "entered a plain barrier");
}

static gw_status check_alike(const gw_barriers *barriers, const gw_member *first,
                             const gw_member *m, gw_error *err)
{
    if (barriers->ranks[m->index].numbers.failed)
        return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory for an all-reduce");
    if (barriers->ranks[m->index].numbers.size == barriers->ranks[first->index].numbers.size &&
        (!barriers->ranks[m->index].numbers.size ||
         barriers->ranks[m->index].reduction == barriers->ranks[first->index].reduction))
        return GW_OK;
    gw_error_set(err, GW_ERR_MISMATCH, "%s", "");
    describe(barriers, first, err);
    gw_append(err->text, sizeof err->text, ", and ");
    describe(barriers, m, err);
    gw_append(err->text, sizeof err->text, "; make the same call on every rank");
    return err->status;
}

static double combine(gw_reduction reduction, double a, double b)
{
    if (reduction == GW_REDUCE_SUM || reduction == GW_REDUCE_MEAN || isnan(a) || isnan(b))
        return a + b;
    return reduction == GW_REDUCE_MIN ? fmin(a, b) : fmax(a, b);
}

/* Combines the ranks' numbers, in rank order, into those of `first`. */
static gw_status reduce(gw_barriers *barriers, gw_member *first, gw_error *err)
{
    double *result = (double *)(void *)barriers->ranks[first->index].numbers.data, ranks = 0;
    size_t count = barriers->ranks[first->index].numbers.size / sizeof *result;
    for (const gw_member *m = first; m < barriers->members->servers; m++) {
        const double *numbers =
            (const double *)(const void *)barriers->ranks[m->index].numbers.data;
        if (!takes_part(barriers, m))
            continue;
        if (check_alike(barriers, first, m, err))
            return err->status;
        for (size_t i = 0; m != first && i < count; i++)
            result[i] = combine(barriers->ranks[first->index].reduction, result[i], numbers[i]);
        ranks++;
    }
    for (size_t i = 0; barriers->ranks[first->index].reduction == GW_REDUCE_MEAN && i < count; i++)
        result[i] /= ranks;
    return GW_OK;
}

/* ---- Late sites ---- */

/*
 * A site that joins running rounds starts its program from the top, while the others may be between
 * two all-reduces. Uploads are the one place in the program that all can name. So the site first
 * meets the others once a round has counted it and they too have uploaded for that round, in the
 * call that has the same number since the upload. Its earlier calls are answered at once, with its
 * own numbers.
 */

void gw_barrier_note_site(gw_barriers *barriers, const gw_member *site)
{
    gw_barrier_rank *position = &barriers->ranks[site->index];
    position->late = !site->initial;
    position->first_counted = position->uploaded = position->barriers = 0;
}

void gw_barrier_note_upload(gw_barriers *barriers, const gw_member *site, uint64_t round)
{
    barriers->ranks[site->index].uploaded = round + 1;
    barriers->ranks[site->index].barriers = 0;
}

void gw_barrier_note_counted(gw_barriers *barriers, const gw_member *site, uint64_t round)
{
    gw_barrier_rank *position = &barriers->ranks[site->index];
    if (!position->first_counted && position->uploaded == round + 1)
        position->first_counted = position->uploaded;
}

static void release_alone(gw_barriers *barriers, gw_member *site)
{
    gw_msg release = {
        .type = GW_MSG_RELEASE,
        .barrier = {.alone = true, .numbers = gw_buf_bytes(&barriers->ranks[site->index].numbers)}};
    site->in_barrier = false;
    if (barriers->ranks[site->index].numbers.failed)
        gw_fail_job_for_memory(barriers->members);
    gw_member_tell(site, &release);
}

/* Of the live trainers that are not late, the one with the latest upload. NULL if there is none. */
static const gw_barrier_rank *furthest_site(const gw_barriers *barriers)
{
    const gw_barrier_rank *found = NULL;
    GW_EACH_TRAINER (m, barriers->members)
        if (m->presence == GW_LIVE && !barriers->ranks[m->index].late &&
            (!found || barriers->ranks[m->index].uploaded > found->uploaded))
            found = &barriers->ranks[m->index];
    return found;
}

static bool is_due_to_meet(const gw_barrier_rank *late, const gw_barrier_rank *others)
{
    return late->first_counted && others && late->first_counted <= others->uploaded;
}

/* When only late sites are left, the first to be counted stops being late, and the rest meet it. */
static void promote_first_counted(gw_barriers *barriers)
{
    gw_barrier_rank *found = NULL;
    GW_EACH_TRAINER (m, barriers->members)
        if (m->presence == GW_LIVE && barriers->ranks[m->index].first_counted &&
            (!found || barriers->ranks[m->index].first_counted < found->first_counted))
            found = &barriers->ranks[m->index];
    if (found)
        found->late = false;
}

/*
 * Called once all sites that are not late are in the barrier. A late site whose call comes after
 * theirs waits for their next one.
 */
static void match_late_sites(gw_barriers *barriers)
{
    const gw_barrier_rank *others = furthest_site(barriers);
    GW_EACH_TRAINER (m, barriers->members) {
        gw_barrier_rank *site = &barriers->ranks[m->index];
        if (!m->in_barrier || !site->late || !is_due_to_meet(site, others))
            continue;
        if (site->barriers < others->barriers)
            release_alone(barriers, m);
        else if (site->barriers == others->barriers)
            site->late = false;
    }
}

bool gw_barrier_awaits(const gw_barriers *barriers, const gw_member *trainer)
{
    return gw_trainer_is_active(trainer) &&
           (!barriers->ranks[trainer->index].late ||
            is_due_to_meet(&barriers->ranks[trainer->index], furthest_site(barriers)));
}

/* ---- Barriers that a rank has trained past ---- */

/*
 * Every synchronous step waits for each initial rank that is neither in a barrier nor closed. So a
 * rank that closes after more steps than any rank in the barrier took those steps while they
 * waited.
 */

void gw_barrier_note_close(gw_barriers *barriers, gw_member *trainer, uint64_t steps)
{
    gw_closed_rank *furthest = &barriers->furthest_closed;
    if (trainer->initial && steps > furthest->steps)
        *furthest = (gw_closed_rank){trainer->index, steps};
}

/* 1 + the rank that has trained past the barrier, or 0. */
static uint32_t passed_by(const gw_barriers *barriers)
{
    GW_EACH_TRAINER (m, barriers->members)
        if (m->in_barrier && m->initial &&
            barriers->ranks[m->index].steps >= barriers->furthest_closed.steps)
            return 0;
    return barriers->furthest_closed.rank + 1;
}

/* ---- Entering and leaving ---- */

/*
 * Under mode=rounds the count is not checked, since a late site's includes the calls that it made
 * alone.
 */
bool gw_on_barrier(gw_barriers *barriers, gw_member *trainer, const gw_barrier_body *barrier)
{
    if (trainer->in_barrier ||
        (!gw_in_rounds(barriers->job) && barrier->count != barriers->job->view.barriers + 1))
        return false;
    trainer->in_barrier = true;
    barriers->ranks[trainer->index].digest = barrier->digest;
    barriers->ranks[trainer->index].steps = barrier->steps;
    barriers->ranks[trainer->index].reduction = barrier->reduction;
    barriers->ranks[trainer->index].numbers.size = 0;
    gw_buf_add(&barriers->ranks[trainer->index].numbers, barrier->numbers.data,
               barrier->numbers.size);
    barriers->ranks[trainer->index].barriers++;
    if (barriers->ranks[trainer->index].late && !barriers->ranks[trainer->index].first_counted)
        release_alone(barriers, trainer);
    else
        barriers->since = gw_now(barriers->job);
    return true;
}

/*
 * If all ranks made the same pushes, their step counters are right and need not be fetched again.
 */
static void release_all(gw_barriers *barriers, gw_member *first)
{
    uint32_t passer = passed_by(barriers);
    bool even = !barriers->uneven;
    for (const gw_member *m = first; m < barriers->members->servers; m++)
        even &= !takes_part(barriers, m) ||
                barriers->ranks[m->index].digest == barriers->ranks[first->index].digest;
    gw_error err;
    gw_msg release = {.type = GW_MSG_RELEASE,
                      .barrier = {.count = ++barriers->job->view.barriers, .digest = even}};
    release.barrier.status = reduce(barriers, first, &err);
    if (release.barrier.status)
        release.barrier.text = err.text;
    else
        release.barrier.numbers = gw_buf_bytes(&barriers->ranks[first->index].numbers);
    barriers->uneven = false;
    barriers->furthest_closed.steps = 0;
    for (gw_member *m = first; m < barriers->members->servers; m++) {
        if (!takes_part(barriers, m))
            continue;
        m->in_barrier = false;
        release.barrier.passed_by = m->initial ? passer : 0;
        gw_member_tell(m, &release);
    }
}

void gw_barrier_review(gw_barriers *barriers)
{
    if (!furthest_site(barriers)) {
        barriers->furthest_closed.steps = 0; /* under linger, the next trainers start afresh */
        promote_first_counted(barriers);
    }
    GW_EACH_TRAINER (m, barriers->members)
        if (gw_trainer_is_active(m) && !barriers->ranks[m->index].late)
            return;
    match_late_sites(barriers);
    gw_member *first = NULL;
    GW_EACH_TRAINER (m, barriers->members) {
        if (gw_barrier_awaits(barriers, m))
            return;
        first = first || !takes_part(barriers, m) ? first : m;
    }
    if (first && !barriers->job->view.paused)
        release_all(barriers, first);
}
