#include "server/engine/clocks.h"

#include "server/engine/state.h"

#define NOT_ACTIVE UINT64_MAX

static gw_peer *peer_of(const gw_seat *seat)
{
    return &seat->shard->engine->peers[seat->rank];
}

/* The seat's clock, as it counts for `asker`. Every barrier sets all clocks to 0. */
static uint64_t reading(const gw_seat *seat, const gw_seat *asker)
{
    const gw_peer *peer = peer_of(seat);
    uint64_t barriers = peer_of(asker)->entered;
    if (seat == asker || peer->view.presence != GW_LIVE || peer->entered > barriers ||
        !(peer->view.initial || seat->clock.started))
        return NOT_ACTIVE;
    return seat->clock.barriers == barriers ? seat->clock.pushes : 0;
}

static uint64_t slowest_other(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    uint64_t slowest = NOT_ACTIVE;
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++)
        slowest = GW_MIN(slowest, reading(&shard->seats[rank], seat));
    return slowest == NOT_ACTIVE ? 0 : slowest;
}

/* ---- The gate ---- */

static bool is_behind(const gw_seat *held, uint32_t rank)
{
    return reading(&held->shard->seats[rank], held) < held->clock.needed;
}

static bool find_laggard(gw_seat *held)
{
    uint32_t trainers = held->shard->engine->trainers;
    while (held->clock.laggard < trainers && !is_behind(held, held->clock.laggard))
        held->clock.laggard++;
    return held->clock.laggard < trainers;
}

void gw_clock_cancel(gw_seat *seat)
{
    gw_list_remove(&seat->clock.in_shard);
    gw_list_remove(&seat->clock.in_engine);
}

static void review(gw_seat *held)
{
    uint32_t last = held->clock.laggard;
    if (find_laggard(held))
        return;
    gw_delays_charge(held->shard->engine, last, held->clock.since);
    gw_clock_cancel(held);
    held->clock.release(held);
}

bool gw_clock_holds_back(gw_seat *seat, const gw_transfer *pull, void (*release)(gw_seat *))
{
    gw_shard *shard = seat->shard;
    gw_seat_clock *clock = &seat->clock;
    uint64_t bound = gw_bound_value(shard->options.staleness);
    clock->needed = pull->clock > bound ? pull->clock - bound : 0;
    clock->laggard = 0;
    if (!clock->needed || !find_laggard(seat)) {
        gw_clock_cancel(seat);
        return false;
    }
    if (!gw_linked(&clock->in_shard)) /* a redial does not restart the wait */
        clock->since = *shard->engine->config.now;
    clock->joining = pull->joining;
    clock->release = release;
    gw_list_add(&shard->held_back, &clock->in_shard);
    gw_list_add(&shard->engine->held_back, &clock->in_engine);
    return true;
}

void gw_clocks_review(gw_engine *engine)
{
    GW_LIST_EACH (held, &engine->held_back, gw_seat, clock.in_engine)
        review(held);
}

/* ---- Clocks ---- */

void gw_clock_advance(gw_seat *seat, uint64_t pushes)
{
    gw_seat_clock *clock = &seat->clock;
    uint64_t barriers = peer_of(seat)->entered;
    clock->pushes = clock->barriers == barriers ? GW_MAX(clock->pushes, pushes) : pushes;
    clock->barriers = barriers;
    clock->started = true;
    GW_LIST_EACH (held, &seat->shard->held_back, gw_seat, clock.in_shard)
        if (held->clock.laggard == seat->rank)
            review(held);
}

uint64_t gw_clock_start(gw_seat *seat)
{
    bool newcomer = !seat->clock.started && !peer_of(seat)->view.initial;
    gw_clock_advance(seat, newcomer ? slowest_other(seat) : 0);
    return seat->clock.pushes;
}

/*
 * A replacement can be an iteration further on in one tensor than in another, as in synchronous
 * steps, and AWAITED lets it skip. Of two that are both still joining, the higher rank gives way.
 * Anyone else answers only if its clock is further on than this engine knows.
 */
static void remind(const gw_seat *held, gw_time now)
{
    const gw_shard *shard = held->shard;
    gw_seat *laggard = &shard->seats[held->clock.laggard];
    const gw_peer *peer = peer_of(laggard);
    gw_time pause = gw_heartbeat_interval(shard->engine->config.settings);
    if (!peer->lane || (held->clock.joining && laggard < held && !peer->view.initial) ||
        (laggard->clock.reminded > held->clock.since && now - laggard->clock.reminded < pause))
        return;
    laggard->clock.reminded = now;
    gw_conn_send(peer->lane->conn, &(gw_msg){.type = GW_MSG_AWAITED,
                                             .transfer = {.tensor = shard->tensor,
                                                          .barriers = peer_of(held)->entered,
                                                          .clock = held->clock.needed}});
}

void gw_clocks_tick(gw_engine *engine)
{
    gw_time now = *engine->config.now;
    GW_LIST_EACH (held, &engine->held_back, gw_seat, clock.in_engine) {
        if (engine->view.paused) /* the coordinator itself holds everyone */
            held->clock.since = now;
        else if (now - held->clock.since >= GW_TICK)
            remind(held, now);
    }
}

void gw_clocks_report(gw_engine *engine, gw_report *report)
{
    if (gw_list_empty(&engine->held_back))
        return;
    const gw_seat *held = GW_OWNER(engine->held_back.next, const gw_seat, clock.in_engine);
    gw_time waited = *engine->config.now - held->clock.since;
    gw_ranks behind = {0};
    for (uint32_t rank = held->clock.laggard; rank < engine->trainers; rank++) {
        if (!is_behind(held, rank))
            continue;
        gw_ranks_add(&behind, rank);
        gw_delays_charge(engine, rank, held->clock.since);
    }
    if (waited <= report->stuck_for)
        return;
    report->stuck_tensor = held->shard->tensor;
    report->stuck_reader = 1 + held->rank;
    report->stuck_for = waited;
    report->stuck_on = behind;
}

/* ---- The histogram ---- */

void gw_clock_note_read(gw_seat *seat, uint64_t updates)
{
    seat->clock.has_read = true;
    seat->clock.read_at = updates;
}

/* A trainer that has never pulled is taken to have done so just before its first push. */
void gw_clock_note_update(gw_seat *seat, uint64_t updates_before)
{
    if (!seat->clock.has_read || seat->clock.read_at > updates_before)
        gw_clock_note_read(seat, updates_before);
    gw_staleness_add(&seat->shard->engine->report.staleness, updates_before - seat->clock.read_at);
}
