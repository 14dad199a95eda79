/* Which ranks a job needs, and which are free. Under max_trainers, trainers come and go. */
#ifndef GW_SERVER_COORDINATOR_RANKS_H
#define GW_SERVER_COORDINATOR_RANKS_H

#include "server/coordinator/state.h"

/* A trainer's rank beyond those that the job starts with. */
static inline bool gw_rank_is_extra(const gw_member *m)
{
    return m->role == GW_ROLE_TRAINER && m->index >= m->coordinator->settings->trainers;
}

/* What min_trainers is compared with. */
uint32_t gw_ranks_standing(const gw_coordinator *c);

/* Refuses a claim on a rank that the job does not have. */
gw_status gw_rank_check(const gw_coordinator *c, uint32_t rank, gw_error *err);

/* Whether its holder has closed under max_trainers, and no longer needs to hear so. */
bool gw_rank_released(const gw_member *m);

/*
 * For a claim on GW_ANY_RANK: sets `*rank` if there is one to take at once, leaves it if there may
 * soon be, and otherwise refuses.
 */
gw_status gw_rank_choose(const gw_visitor *visitor, uint32_t *rank, gw_error *err);

#endif
