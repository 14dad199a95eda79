#include "server/engine/modes/async/clocks.h"

#include "server/engine/core/delays.h"
#include "server/engine/core/lane.h"

#define NOT_ACTIVE UINT64_MAX

static gw_peer *peer_of(const gw_rank_state *rs)
{
    return &rs->shard->engine->peers[rs->rank];
}

/*
 * The rank's clock, as it counts for `asker`. Every barrier sets all clocks to 0. A rank that is
 * gone, has not started, or is blocked in a later barrier is NOT_ACTIVE.
 */
static uint64_t reading(const gw_rank_state *rs, const gw_rank_state *asker)
{
    const gw_peer *peer = peer_of(rs);
    uint64_t barriers = peer_of(asker)->entered;
    if (rs == asker || peer->view.presence != GW_LIVE || peer->entered > barriers ||
        !(peer->view.initial || rs->clock->started))
        return NOT_ACTIVE;
    return rs->clock->barriers == barriers ? rs->clock->pushes : 0;
}

static uint64_t slowest_other(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    uint64_t slowest = NOT_ACTIVE;
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++)
        slowest = GW_MIN(slowest, reading(&shard->ranks[rank], rs));
    return slowest == NOT_ACTIVE ? 0 : slowest;
}

/* ---- Holding pulls back ---- */

static bool is_behind(const gw_rank_state *held, uint32_t rank)
{
    return reading(&held->shard->ranks[rank], held) < held->clock->needed;
}

static bool find_laggard(gw_rank_state *held)
{
    uint32_t trainers = held->shard->engine->trainers;
    while (held->clock->laggard < trainers && !is_behind(held, held->clock->laggard))
        held->clock->laggard++;
    return held->clock->laggard < trainers;
}

static void stop_holding(gw_rank_state *rs)
{
    gw_list_remove(&rs->clock->in_shard);
    gw_list_remove(&rs->clock->in_engine);
}

void gw_clock_reset(gw_rank_state *rs)
{
    stop_holding(rs);
    *rs->clock = (gw_rank_clock){.rs = rs};
}

static void review(gw_rank_state *held)
{
    uint32_t last = held->clock->laggard;
    if (find_laggard(held))
        return;
    gw_delays_charge(held->shard->engine, last, held->clock->since);
    stop_holding(held);
    gw_pull_wake(held);
}

static bool is_too_far_ahead(gw_rank_state *rs, const gw_pull_body *pull)
{
    gw_shard *shard = rs->shard;
    gw_rank_clock *clock = rs->clock;
    uint64_t bound = gw_bound_value(shard->options.staleness);
    clock->needed = pull->clock > bound ? pull->clock - bound : 0;
    clock->laggard = 0;
    if (!clock->needed || !find_laggard(rs)) {
        stop_holding(rs);
        return false;
    }
    if (!gw_linked(&clock->in_shard)) /* a redial does not restart the wait */
        clock->since = *shard->engine->config.now;
    clock->joining = pull->joining;

    gw_list_add(&shard->async->held_back, &clock->in_shard);
    gw_list_add(&shard->engine->async->held_back, &clock->in_engine);
    return true;
}

bool gw_clock_holds_back(gw_rank_state *rs, const gw_pull_body *pull)
{
    /* With no push under way, all that the pull counts are applied, here or by an earlier owner. */
    if (pull->clock && rs->push.state != GW_PUSH_ADMITTED)
        gw_clock_advance(rs, pull->clock);
    return pull->plane == GW_PLANE_VALUES && is_too_far_ahead(rs, pull);
}

void gw_clocks_review(gw_engine *engine)
{
    GW_LIST_EACH (held, &engine->async->held_back, gw_rank_clock, in_engine)
        review(held->rs);
}

/* ---- Clocks ---- */

void gw_clock_advance(gw_rank_state *rs, uint64_t pushes)
{
    gw_rank_clock *clock = rs->clock;
    uint64_t barriers = peer_of(rs)->entered;
    clock->pushes = clock->barriers == barriers ? GW_MAX(clock->pushes, pushes) : pushes;
    clock->barriers = barriers;
    clock->started = true;
    GW_LIST_EACH (held, &rs->shard->async->held_back, gw_rank_clock, in_shard)
        if (held->laggard == rs->rank)
            review(held->rs);
}

uint64_t gw_clock_start(gw_rank_state *rs)
{
    bool newcomer = !rs->clock->started && !peer_of(rs)->view.initial;
    gw_clock_advance(rs, newcomer ? slowest_other(rs) : 0);
    return rs->clock->pushes;
}

/*
 * Sends AWAITED to the rank that holds a pull back. A replacement can be an iteration further on in
 * one tensor than in another, and this lets it skip. Of two that are both still joining, the higher
 * rank gives way. Anyone else answers only if its clock is further on than this engine knows.
 */
static void remind(const gw_rank_state *held, gw_time now)
{
    const gw_shard *shard = held->shard;
    gw_rank_state *laggard = &shard->ranks[held->clock->laggard];
    const gw_peer *peer = peer_of(laggard);
    gw_time pause = gw_heartbeat_interval(shard->engine->config.settings);
    if (!peer->lane || (held->clock->joining && laggard < held && !peer->view.initial) ||
        (laggard->clock->reminded > held->clock->since && now - laggard->clock->reminded < pause))
        return;
    laggard->clock->reminded = now;
    gw_conn_send(peer->lane->conn, &(gw_msg){.type = GW_MSG_AWAITED,
                                             .awaited = {.head.tensor = shard->tensor,
                                                         .barriers = peer_of(held)->entered,
                                                         .clock = held->clock->needed}});
}

void gw_clocks_tick(gw_engine *engine)
{
    gw_time now = *engine->config.now;
    GW_LIST_EACH (held, &engine->async->held_back, gw_rank_clock, in_engine) {
        if (engine->view.paused) /* the coordinator itself holds everyone */
            held->since = now;
        else if (now - held->since >= GW_TICK)
            remind(held->rs, now);
    }
}

void gw_clocks_report(gw_engine *engine, gw_report *report)
{
    if (gw_list_empty(&engine->async->held_back))
        return;
    const gw_rank_state *held =
        GW_OWNER(engine->async->held_back.next, const gw_rank_clock, in_engine)->rs;
    gw_time waited = *engine->config.now - held->clock->since;
    gw_ranks behind = {0};
    for (uint32_t rank = held->clock->laggard; rank < engine->trainers; rank++) {
        if (!is_behind(held, rank))
            continue;
        gw_ranks_add(&behind, rank);
        gw_delays_charge(engine, rank, held->clock->since);
    }
    if (waited <= report->stuck_for)
        return;
    report->stuck_tensor = held->shard->tensor;
    report->stuck_reader = 1 + held->rank;
    report->stuck_for = waited;
    report->stuck_on = behind;
}

/* ---- The histogram of staleness ---- */

void gw_clock_note_read(gw_rank_state *rs, uint64_t updates)
{
    rs->clock->has_read = true;
    rs->clock->read_at = updates;
}

/* A trainer that has never pulled is taken to have done so just before its first push. */
void gw_clock_note_update(gw_rank_state *rs, uint64_t updates_before)
{
    if (!rs->clock->has_read || rs->clock->read_at > updates_before)
        gw_clock_note_read(rs, updates_before);
    gw_staleness_add(&rs->shard->engine->report.staleness, updates_before - rs->clock->read_at);
}
