#include "server/engine/modes/zero_copy.h"

#include "common/config/faults.h"
#include "server/engine/core/lane.h"

/* The whole gradient is mapped now, so that no later use of it can fail or move another. */
void gw_zero_copy_map(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push)
{
    const gw_shard *shard = rs->shard;
    const gw_transport_ops *ops = lane->conn->ops;
    size_t width = gw_dtype_size(shard->spec.dtype);
    rs->push.zero_copy = push->zero_copy && !push->empty && !shard->options.wire && ops->reach &&
                         push->zero_copy_at % width == 0 &&
                         ops->reach(lane->conn, push->zero_copy_at, shard->layout.elements * width);
    rs->push.zero_copy_at = push->zero_copy_at;
}

bool gw_zero_copy_ready(const gw_rank_state *rs)
{
    return rs->push.zero_copy && rs->push.state == GW_PUSH_ADMITTED &&
           gw_rank_lane(rs, rs->push.serial);
}

gw_recv_buffer *gw_zero_copy_buffer(const gw_chunk *chunk, const gw_rank_state *rs)
{
    const gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    gw_conn *conn = gw_rank_lane(rs, rs->push.serial)->conn;
    size_t width = gw_dtype_size(shard->spec.dtype);
    uint64_t at = rs->push.zero_copy_at + gw_chunk_first(&shard->layout, chunk->index) * width;
    GW_ASSERT(chunk->waiting_count < GW_MAX_WAITING &&
              !gw_linked(&engine->pool.zero_copy[chunk->waiting_count].link));
    gw_recv_buffer *buffer = &engine->pool.zero_copy[chunk->waiting_count];
    *buffer =
        (gw_recv_buffer){.span.data = (void *)conn->ops->reach(conn, at, chunk->elements * width),
                         .zero_copy = true};
    engine->report.bytes_in += chunk->elements * width;
    engine->last_data = *engine->config.now;
    GW_FAULT_DELAY(engine_delay);
    return buffer;
}
