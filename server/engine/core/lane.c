#include "server/engine/core/lane.h"

#include <stdlib.h>

#include "server/engine/core/overflow.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/work.h"

/* Buffers are freed only after the connection is closed, when no write can land in them. */
void gw_lane_close(gw_lane *lane)
{
    gw_engine *engine = lane->engine;
    gw_conn_close(&lane->conn);
    GW_LIST_EACH (buffer, &lane->grants, gw_recv_buffer, link)
        gw_buffer_free(engine, buffer);
    for (size_t i = 0; i < GW_PULL_WINDOW; i++)
        gw_block_release(&engine->store, &lane->holds[i]);
    while (gw_list_pop(&lane->pushes) || gw_list_pop(&lane->stores) || gw_list_pop(&lane->pulls) ||
           gw_list_pop(&lane->uploads))
        continue;
    if (lane->peer)
        lane->peer->lane = NULL;
    else
        engine->unopened_count--;
    gw_list_remove(&lane->in_engine);
    gw_list_remove(&lane->ready);
    gw_list_remove(&lane->awaiting_buffer);
    free(lane);
}

bool gw_lane_may_be(const gw_lane *lane, uint32_t rank)
{
    gw_site_id site = lane->conn->site;
    return !site.serial ||
           gw_site_equal(site, (gw_site_id){rank, lane->engine->view.trainers[rank].site});
}

void gw_lane_done(gw_lane *lane, const gw_shard *shard, uint64_t op, gw_done_body done)
{
    done.head = (gw_request_head){shard->tensor, op};
    done.step = shard->step;
    gw_shard_report_overflow(shard, &done);
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_DONE, .done = done});
}

void gw_lane_queue(gw_lane *lane, gw_link *queue, gw_queue_entry *entry, const gw_shard *shard)
{
    gw_queue_add(queue, entry, shard);
    gw_list_add(&lane->engine->work.ready, &lane->ready);
}

void gw_push_wake(gw_rank_state *rs)
{
    gw_lane *lane = gw_rank_lane(rs, rs->push.serial);
    if (!lane || rs->push.zero_copy ||
        (rs->push.state != GW_PUSH_ADMITTED && rs->push.state != GW_PUSH_STORING))
        return;
    gw_lane_queue(lane, &lane->pushes, &rs->push.entry, rs->shard);
}

void gw_push_stall(gw_rank_state *rs)
{
    gw_list_remove(&rs->push.entry.link);
    gw_list_add(&rs->shard->engine->work.stalled_pushes, &rs->push.entry.link);
}

void gw_pull_wake(gw_rank_state *rs)
{
    gw_lane *lane = gw_rank_lane(rs, rs->pull.serial);
    if (lane)
        gw_lane_queue(lane, &lane->pulls, &rs->pull.entry, rs->shard);
}

void gw_pull_wait(gw_rank_state *rs)
{
    gw_list_remove(&rs->pull.entry.link);
    gw_list_add(&rs->shard->readers, &rs->pull.entry.link);
}

void gw_readers_wake(gw_shard *shard)
{
    for (gw_link *link; (link = gw_list_pop(&shard->readers));)
        gw_pull_wake(GW_OWNER(link, gw_rank_state, pull.entry.link));
}
