#include "server/coordinator/ranks.h"

/* One that came and went does not make up for a death. */
uint32_t gw_ranks_standing(const gw_coordinator *c)
{
    uint32_t count = 0;
    for (const gw_member *m = c->trainers; m < c->trainers + c->trainer_count; m++) {
        bool excused =
            m->presence == GW_CLOSED || (m->presence == GW_ABSENT && c->phase == GW_JOINING);
        count += m->presence == GW_LIVE || (excused && !gw_rank_is_extra(m));
    }
    return count;
}

gw_status gw_rank_check(const gw_coordinator *c, uint32_t rank, gw_error *err)
{
    bool elastic = c->settings->max_trainers;
    if (rank == GW_ANY_RANK && !elastic)
        return gw_fail(err, GW_ERR_INVALID,
                       "this trainer has no rank: set GW_RANK, from 0; only a job with "
                       "max_trainers gives them out");
    if (rank != GW_ANY_RANK && rank >= c->trainer_count)
        return gw_fail(err, GW_ERR_REFUSED,
                       "there is no rank %u: the job has %strainers=%u, with ranks from 0%s", rank,
                       elastic ? "max_" : "", c->trainer_count,
                       elastic || c->phase != GW_RUNNING || gw_in_rounds(c)
                           ? ""
                           : "; only a job that was started with max_trainers takes more");
    return GW_OK;
}

bool gw_rank_released(const gw_member *m)
{
    const gw_coordinator *c = m->coordinator;
    return c->settings->max_trainers && m->presence == GW_CLOSED &&
           (m->informed || gw_now(c) - m->heard > c->settings->dead_after);
}

void gw_coordinator_reserve_ranks(gw_coordinator *c)
{
    c->ranks_reserved = true;
}

uint32_t gw_coordinator_incarnation(const gw_coordinator *c, uint32_t rank)
{
    return c->trainers[rank].incarnation;
}

/* The launcher is about to start a process for it. */
static bool is_reserved(const gw_member *m)
{
    const gw_coordinator *c = m->coordinator;
    return c->ranks_reserved && !gw_rank_is_extra(m) &&
           (m->presence == GW_ABSENT || (m->presence == GW_DEAD && c->settings->restarts));
}

/* A full job refuses only once every holder has answered, since one may have died unnoticed. */
gw_status gw_rank_choose(const gw_visitor *visitor, uint32_t *rank, gw_error *err)
{
    const gw_coordinator *c = visitor->coordinator;
    const gw_member *end = c->trainers + c->trainer_count;
    bool all_answer = true;
    for (const gw_member *m = c->trainers; m < end; m++) {
        if (m->process == visitor->claim.process || gw_job_is_over(c)) {
            *rank = m->index; /* the claim is then answered as any other */
            return GW_OK;
        }
    }
    for (const gw_member *m = c->trainers; m < end; m++) {
        all_answer &= m->presence != GW_LIVE || m->echoed > visitor->since;
        if (m->presence == GW_LIVE || is_reserved(m) || gw_rank_claimed(c, m->index))
            continue;
        if (m->presence != GW_CLOSED || gw_rank_released(m))
            *rank = m->index;
        return GW_OK;
    }
    if (!all_answer)
        return GW_OK;
    return gw_fail(err, GW_ERR_REFUSED,
                   "the job is full: each of its max_trainers=%u ranks is taken", c->trainer_count);
}
