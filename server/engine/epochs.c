/*
 * When partitions move, an engine closes every connection and forgets its open steps. It then holds
 * new lanes until each trainer has said where it stands, and each backup is level with it: a new
 * owner may have a change that no other copy has, and must not publish that.
 */
#include "server/engine/state.h"

void gw_epoch_end(gw_engine *engine)
{
    GW_LIST_EACH (lane, &engine->lanes, gw_lane, in_engine)
        gw_lane_close(lane);
    gw_follows_close(engine);
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine)
        for (uint32_t i = 0; i < shard->chunk_count; i++)
            gw_chunk_discharge(&shard->chunks[i]);
    gw_feeds_close(engine);
}

/* Trainers dial only the engines that own a partition, so no other may wait for their RESUMED. */
static bool owns_a_partition(const gw_engine *engine)
{
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++)
        if (engine->view.owners[partition] == engine->number)
            return true;
    return false;
}

void gw_epoch_begin(gw_engine *engine)
{
    gw_error err;
    gw_epoch_end(engine);
    engine->holding = engine->holdings.size && owns_a_partition(engine);
    for (gw_peer *peer = engine->peers; peer < engine->peers + engine->trainers; peer++) {
        peer->serial = 0;
        peer->owes_resume = engine->holding && peer->view.presence == GW_LIVE;
    }
    if (!gw_feeds_open(engine) || !gw_follows_open(engine))
        gw_engine_out_of_memory(engine);
    else if (gw_holdings_rebuild(engine, &err))
        gw_engine_break(engine, NULL, &err);
}

void gw_hold_review(gw_engine *engine)
{
    if (!engine->holding || engine->unconfirmed || engine->broken)
        return;
    for (const gw_peer *peer = engine->peers; peer < engine->peers + engine->trainers; peer++)
        if (peer->owes_resume)
            return;
    engine->holding = false;
    GW_LIST_EACH (lane, &engine->lanes, gw_lane, in_engine)
        if (lane->resumed)
            gw_lane_release(lane);
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine)
        gw_cut_step_closed(shard);
}

/* A staged push is announced again with no request, and so with nothing to answer. */
bool gw_on_resume(gw_lane *lane, gw_seat *seat, const gw_transfer *resume)
{
    if (gw_shard_async(seat->shard)) {
        gw_clock_advance(seat, resume->clock);
        return true;
    }
    if (seat->push.state != GW_PUSH_NONE)
        return true;
    if (resume->staged)
        return !resume->op && gw_on_push(lane, seat, resume);
    seat->from = resume->step;
    gw_seat_review(seat);
    return true;
}

void gw_on_resumed(gw_lane *lane)
{
    gw_engine *engine = lane->engine;
    lane->resumed = true;
    engine->peers[lane->open.rank].owes_resume = false;
    if (engine->holding)
        gw_hold_review(engine);
    else
        gw_lane_release(lane);
}
