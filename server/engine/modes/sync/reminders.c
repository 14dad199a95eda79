#include "server/engine/modes/sync/reminders.h"

#include "server/engine/core/lane.h"
#include "server/engine/core/shard.h"
#include "server/engine/modes/sync/step.h"

static bool always_in_step(const gw_rank_state *rs)
{
    return rs->shard->engine->peers[rs->rank].view.initial && !rs->shard->engine->has_quorum;
}

void gw_remind_rank(gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    const gw_peer *peer = &shard->engine->peers[rs->rank];
    if (always_in_step(rs) || !peer->lane || !gw_bit(shard->sync->awaited, rs->rank) ||
        rs->push.state == GW_PUSH_ADMITTED || rs->sync->reminded > shard->step)
        return;
    rs->sync->reminded = shard->step + 1;
    gw_conn_send(peer->lane->conn,
                 &(gw_msg){.type = GW_MSG_AWAITED,
                           .awaited = {.head.tensor = shard->tensor, .step = shard->step}});
}

bool gw_rank_is_pushing(const gw_rank_state *rs)
{
    return rs->push.state == GW_PUSH_PARKED || rs->push.state == GW_PUSH_ADMITTED;
}

/* Whether the rank had found its place in every tensor, as of its last push. */
static bool has_joined(const gw_rank_state *rs)
{
    return rs->push.state == GW_PUSH_NONE ? always_in_step(rs) : !rs->push.joining;
}

/* The search starts at the rank `from`, since pushes tend to come in the order of the ranks. */
static bool awaits_a_joined_rank(const gw_shard *shard, uint32_t from)
{
    uint32_t trainers = shard->engine->trainers;
    for (uint32_t i = 0; i < trainers; i++) {
        const gw_rank_state *rs = &shard->ranks[(from + i) % trainers];
        if (gw_bit(shard->sync->awaited, rs->rank) && !gw_rank_is_pushing(rs) && has_joined(rs))
            return true;
    }
    return false;
}

/*
 * Of two trainers that are both still joining, the higher rank gives way. Neither does while a
 * joined one has yet to push too: they are in step with that one, and a skip would close nothing.
 */
void gw_remind_step(gw_shard *shard)
{
    bool early = awaits_a_joined_rank(shard, 0);
    gw_rank_state *end = shard->ranks + shard->engine->trainers, *first = end;
    for (gw_rank_state *rs = shard->ranks; rs < end && first > shard->ranks; rs++)
        if (gw_rank_is_pushing(rs))
            first = rs->push.joining ? GW_MIN(first, rs) : shard->ranks;
    for (; first < end; first++)
        if (!early || has_joined(first))
            gw_remind_rank(first);
}

void gw_remind_after_push(const gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    if (shard->engine->has_replacements &&
        (shard->sync->admitted_count <= 1 ||
         (has_joined(rs) && !awaits_a_joined_rank(shard, rs->rank))))
        gw_remind_step(shard);
}

void gw_remind_new_lane(const gw_lane *lane)
{
    GW_LIST_EACH (sync, &lane->engine->sync->begun, gw_sync_shard, begun) {
        gw_rank_state *rs = gw_lane_rank(lane, sync->shard);
        rs->sync->reminded = 0;
        gw_remind_rank(rs);
    }
}

void gw_reminders_tick(gw_engine *engine)
{
    gw_time now = *engine->config.now;
    GW_LIST_EACH (sync, &engine->sync->begun, gw_sync_shard, begun) {
        if (now - sync->since < GW_TICK)
            continue;
        for (uint32_t rank = 0; now >= engine->next_report && rank < engine->trainers; rank++)
            sync->ranks[rank].reminded = 0;
        gw_remind_step(sync->shard);
    }
}
