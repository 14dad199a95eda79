#include "server/engine/progress.h"

#include "server/engine/core/lane.h"
#include "server/engine/core/mode.h"
#include "server/engine/epochs.h"
#include "server/engine/modes/rounds/rounds.h"
#include "server/engine/modes/rounds/uploads.h"
#include "server/engine/replication/followers.h"
#include "server/engine/replication/sender.h"
#include "server/engine/requests/pulls.h"
#include "server/engine/requests/pushes.h"
#include "server/engine/requests/stores.h"
#include "server/engine/snapshot.h"

/* Tries a chunk again that has waited for memory or for its followers. */
static void retry(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    shard->mode->retry(chunk);
    if (shard->writes.waiting)
        gw_stores_review(shard);
}

/* What follows from a closed step or a follower's answer comes before any new work. */
static bool follow_up(gw_engine *engine)
{
    gw_link *link;
    if ((link = gw_list_pop(&engine->work.stepped)))
        gw_snapshot_review(GW_OWNER(link, gw_shard, stepped));
    else if ((link = gw_list_pop(&engine->work.answered)))
        retry(GW_OWNER(link, gw_chunk, answered));
    return link;
}

static bool serve_follower(gw_engine *engine)
{
    if (!gw_senders_work(engine))
        return false;
    gw_epoch_review(engine); /* the last in-sync follower may have caught up */
    return true;
}

/*
 * While a follower's window is full, further sums would only take memory, and be out of the cache
 * by the time that they can be sent.
 */
static bool may_sweep(const gw_engine *engine)
{
    return !engine->work.yielded && !engine->recovering &&
           gw_list_empty(&engine->replication->full);
}

static bool sweep_shard(gw_engine *engine)
{
    gw_link *link = may_sweep(engine) ? gw_list_pop(&engine->work.dirty) : NULL;
    if (!link)
        return false;
    gw_shard *shard = GW_OWNER(link, gw_shard, dirty.link);
    shard->mode->sweep(shard);
    return true;
}

static void grant(gw_lane *lane)
{
    while (!gw_list_empty(&lane->stores) &&
           gw_store_grant_one(lane, GW_OWNER(lane->stores.next, gw_rank_state, store.entry.link)))
        continue;
    while (!gw_list_empty(&lane->pushes) &&
           gw_push_grant_one(lane, GW_OWNER(lane->pushes.next, gw_rank_state, push.entry.link)))
        continue;
    gw_uploads_grant(lane);
}

/* A lane that has waited for a buffer comes first, if one is free or can be freed. */
static bool serve_lane(gw_engine *engine)
{
    const gw_pool *pool = &engine->pool;
    bool has_buffer = !gw_list_empty(&pool->free) || !gw_list_empty(&pool->reducible);
    gw_link *link;
    if (has_buffer && (link = gw_list_pop(&engine->work.awaiting_buffer))) {
        grant(GW_OWNER(link, gw_lane, awaiting_buffer));
    } else if ((link = gw_list_pop(&engine->work.ready))) {
        gw_pulls_serve(GW_OWNER(link, gw_lane, ready));
        grant(GW_OWNER(link, gw_lane, ready));
    }
    return link;
}

/* If the oldest stalled chunk stalls again, the others wait for the next event too. */
static bool retry_stalled(gw_engine *engine)
{
    gw_link *link = gw_list_pop(&engine->work.stalled_chunks);
    if (link)
        retry(GW_OWNER(link, gw_chunk, stalled));
    return link && !gw_linked(link);
}

static bool work_once(gw_engine *engine)
{
    return follow_up(engine) || gw_snapshot_freeze(engine) || serve_follower(engine) ||
           sweep_shard(engine) || serve_lane(engine) || gw_rounds_work(engine) ||
           gw_pushes_resume(engine) || gw_stores_resume(engine) || retry_stalled(engine);
}

void gw_engine_progress(gw_engine *engine)
{
    while (!engine->broken && work_once(engine))
        continue;
}
