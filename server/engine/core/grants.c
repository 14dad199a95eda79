#include "server/engine/core/grants.h"

#include "server/engine/core/lane.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/sum.h"

gw_recv_buffer *gw_buffer_obtain(gw_engine *engine)
{
    gw_pool *pool = &engine->pool;
    if (gw_list_empty(&pool->free) && !gw_list_empty(&pool->reducible))
        gw_sum_reduce(GW_OWNER(pool->reducible.prev, gw_chunk, reducible));
    return gw_pool_take(engine);
}

void gw_buffer_grant(gw_lane *lane, gw_recv_buffer *buffer, uint32_t position, uint32_t bytes,
                     gw_msg *msg)
{
    GW_ASSERT(!buffer->lane && !buffer->zero_copy &&
              bytes <= lane->engine->config.settings->job.chunk_size);
    buffer->lane = lane;
    buffer->tensor = msg->head.tensor;
    buffer->position = position;
    buffer->granted = *lane->engine->config.now;
    buffer->op = msg->head.op;
    buffer->bytes = bytes;
    gw_list_add(&lane->grants, &buffer->link);
    lane->grant_count++;
    msg->grant.buffer = (uint32_t)(buffer - lane->engine->pool.buffers);
    msg->grant.target = lane->conn->ops->expose(lane->conn, buffer->span);
    gw_conn_send(lane->conn, msg);
}

void gw_buffer_take_back(gw_lane *lane, gw_recv_buffer *buffer)
{
    GW_ASSERT(buffer->lane == lane && lane->grant_count > 0);
    gw_list_remove(&buffer->link);
    buffer->lane = NULL;
    lane->grant_count--;
    GW_ASSERT(gw_list_empty(&lane->grants) == !lane->grant_count);
    gw_list_add(&lane->engine->work.ready, &lane->ready);
}

bool gw_lane_grant_next(gw_lane *lane, const gw_shard *shard, uint64_t op, uint32_t *cursor,
                        uint64_t chunk, uint32_t bytes)
{
    if (lane->grant_count >= gw_grant_window(lane))
        return false;
    gw_recv_buffer *buffer = gw_buffer_obtain(lane->engine);
    if (!buffer) {
        gw_list_add(&lane->engine->work.awaiting_buffer, &lane->awaiting_buffer);
        return false;
    }
    gw_buffer_grant(
        lane, buffer, (*cursor)++, bytes,
        &(gw_msg){.type = GW_MSG_GRANT, .grant = {.head = {shard->tensor, op}, .chunk = chunk}});
    return true;
}

gw_recv_buffer *gw_granted_buffer(const gw_lane *lane, const gw_msg *msg)
{
    const gw_engine *engine = lane->engine;
    gw_recv_buffer *buffer = msg->data.buffer < engine->config.buffer_count
                                 ? &engine->pool.buffers[msg->data.buffer]
                                 : NULL;
    return buffer && buffer->lane == lane && buffer->bytes == msg->payload ? buffer : NULL;
}
