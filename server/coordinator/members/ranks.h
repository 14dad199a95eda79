/* Which ranks a job needs, and which are free. Under max_trainers, trainers come and go. */
#ifndef GW_SERVER_COORDINATOR_MEMBERS_RANKS_H
#define GW_SERVER_COORDINATOR_MEMBERS_RANKS_H

#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/members.h"

/* Whether this is a rank beyond those that the job starts with. */
static inline bool gw_rank_is_extra(const gw_member *m)
{
    return m->role == GW_ROLE_TRAINER && m->index >= m->members->job->settings->job.trainers;
}

/* min_trainers, or its default. */
uint32_t gw_ranks_needed(const gw_members *members);

/* Whether deaths have left fewer ranks than the job needs. */
bool gw_ranks_too_few(const gw_members *members);

/* Refuses a request for a rank that the job does not have. */
gw_status gw_rank_check(const gw_members *members, uint32_t rank, gw_error *err);

/*
 * Whether a new process may take the rank, under max_trainers: its holder has closed, and no longer
 * waits for its END.
 */
bool gw_rank_released(const gw_members *members, const gw_member *m);

/*
 * For a caller that takes any rank. Sets `*rank` if one is free now, leaves it if one may soon be,
 * and otherwise refuses.
 */
gw_status gw_rank_choose(const gw_members *members, const gw_caller *caller, uint32_t *rank,
                         gw_error *err);

#endif
