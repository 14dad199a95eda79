#include "server/engine/epochs.h"

#include "server/engine/core/context.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/mode.h"
#include "server/engine/core/shard.h"
#include "server/engine/declarations.h"
#include "server/engine/modes/sync/reminders.h"
#include "server/engine/replication/followers.h"
#include "server/engine/replication/proposals.h"
#include "server/engine/replication/receiver.h"
#include "server/engine/replication/sender.h"
#include "server/engine/requests/pushes.h"
#include "server/engine/snapshot.h"

void gw_epoch_end(gw_engine *engine)
{
    GW_LIST_EACH (lane, &engine->lanes, gw_lane, in_engine)
        gw_lane_close(lane);
    gw_receivers_close(engine);
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine)
        for (uint32_t i = 0; i < shard->chunk_count; i++)
            gw_replica_detach(&shard->chunks[i]);
    gw_senders_close(engine);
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
    engine->recovering = engine->tensors.size && owns_a_partition(engine);
    for (gw_peer *peer = engine->peers; peer < engine->peers + engine->trainers; peer++) {
        peer->serial = 0;
        peer->owes_resume = engine->recovering && peer->view.presence == GW_LIVE;
    }
    if (!gw_senders_open(engine) || !gw_receivers_open(engine))
        gw_engine_out_of_memory(engine);
    else if (gw_declarations_rebuild(engine, &err))
        gw_engine_break(engine, NULL, &err);
}

void gw_lane_release(gw_lane *lane)
{
    lane->suspended = lane->resumed = false;
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_OPENED});
    gw_remind_new_lane(lane);
}

void gw_epoch_review(gw_engine *engine)
{
    if (!engine->recovering || engine->replication->unconfirmed || engine->broken)
        return;
    for (const gw_peer *peer = engine->peers; peer < engine->peers + engine->trainers; peer++)
        if (peer->owes_resume)
            return;
    engine->recovering = false;
    GW_LIST_EACH (lane, &engine->lanes, gw_lane, in_engine)
        if (lane->resumed)
            gw_lane_release(lane);
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine)
        gw_snapshot_review(shard);
}

bool gw_on_resume(gw_lane *lane, gw_rank_state *rs, const gw_push_body *resume)
{
    if (resume->staged && !gw_shard_async(rs->shard))
        return rs->push.state != GW_PUSH_NONE || (!resume->head.op && gw_on_push(lane, rs, resume));
    rs->shard->mode->resume(rs, resume);
    return true;
}

void gw_on_resumed(gw_lane *lane)
{
    gw_engine *engine = lane->engine;
    lane->resumed = true;
    lane->peer->owes_resume = false;
    if (engine->recovering)
        gw_epoch_review(engine);
    else
        gw_lane_release(lane);
}
