#include "server/coordinator/members/ranks.h"

#include "server/coordinator/job/job.h"

/*
 * Counts live ranks, and initial ranks that closed cleanly or may still join. A closed extra rank
 * does not count, or it would hide a death from min_trainers.
 */
static uint32_t count_healthy(const gw_members *members)
{
    uint32_t count = 0;
    GW_EACH_TRAINER (m, members) {
        bool excused = m->presence == GW_CLOSED ||
                       (m->presence == GW_ABSENT && members->job->phase == GW_JOINING);
        count += m->presence == GW_LIVE || (excused && !gw_rank_is_extra(m));
    }
    return count;
}

uint32_t gw_ranks_needed(const gw_members *members)
{
    return (uint32_t)(members->job->settings->job.min_trainers
                          ? members->job->settings->job.min_trainers
                          : members->job->settings->job.trainers);
}

bool gw_ranks_too_few(const gw_members *members)
{
    return count_healthy(members) < gw_ranks_needed(members);
}

gw_status gw_rank_check(const gw_members *members, uint32_t rank, gw_error *err)
{
    bool elastic = members->job->settings->job.max_trainers;
    if (rank == GW_ANY_RANK && !elastic)
        return gw_fail(err, GW_ERR_INVALID,
                       "this trainer has no rank: set GW_RANK, from 0; only a job with "
                       "max_trainers gives them out");
    if (rank != GW_ANY_RANK && rank >= members->trainer_count)
        return gw_fail(err, GW_ERR_REFUSED,
                       "there is no rank %u: the job has %strainers=%u, with ranks from 0%s", rank,
                       elastic ? "max_" : "", members->trainer_count,
                       elastic || members->job->phase != GW_RUNNING || gw_in_rounds(members->job)
                           ? ""
                           : "; only a job that was started with max_trainers takes more");
    return GW_OK;
}

bool gw_rank_released(const gw_members *members, const gw_member *m)
{
    return members->job->settings->job.max_trainers && m->presence == GW_CLOSED &&
           (m->end_acked ||
            gw_now(members->job) - m->heard > members->job->settings->job.dead_after);
}

/* Whether the launcher is about to start a process for this rank. */
static bool is_reserved(const gw_members *members, const gw_member *m)
{
    return members->ranks_reserved && !gw_rank_is_extra(m) &&
           (m->presence == GW_ABSENT ||
            (m->presence == GW_DEAD && members->job->settings->launcher.restarts));
}

/*
 * A full job refuses only once every holder has answered a heartbeat, since one may have died
 * unnoticed.
 */
gw_status gw_rank_choose(const gw_members *members, const gw_caller *caller, uint32_t *rank,
                         gw_error *err)
{
    const gw_member *end = members->trainers + members->trainer_count;
    bool all_answer = true;
    for (const gw_member *m = members->trainers; m < end; m++) {
        if (m->process == caller->join.process || gw_job_is_over(members->job)) {
            *rank = m->index; /* it is then answered as if it had asked for this rank */
            return GW_OK;
        }
    }
    for (const gw_member *m = members->trainers; m < end; m++) {
        all_answer &= m->presence != GW_LIVE || m->echoed > caller->since;
        if (m->presence == GW_LIVE || is_reserved(members, m) ||
            gw_callers_want_rank(members->callers, m->index))
            continue;
        if (m->presence != GW_CLOSED || gw_rank_released(members, m))
            *rank = m->index;
        return GW_OK;
    }
    if (!all_answer)
        return GW_OK;
    return gw_fail(err, GW_ERR_REFUSED,
                   "the job is full: each of its max_trainers=%u ranks is taken",
                   members->trainer_count);
}
