/* What an engine tells the coordinator at intervals: its counters, and its longest wait. */
#include "server/engine/table.h"

/* Those who have not pushed or decided, or else those whose payload is still on its way. */
static gw_ranks missing_ranks(const gw_shard *shard)
{
    gw_ranks silent = {0}, slow = {0};
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++) {
        const gw_seat_push *push = &shard->seats[rank].push;
        if ((gw_bit(shard->awaited, rank) && push->state != GW_PUSH_ADMITTED) ||
            (push->told && gw_seat_undecided(&shard->seats[rank])))
            gw_ranks_add(&silent, rank);
        else if (gw_bit(shard->awaited, rank) && push->counted < shard->chunk_count &&
                 !gw_seat_lends(&shard->seats[rank]))
            gw_ranks_add(&slow, rank);
    }
    return silent.count ? silent : slow;
}

static void list_steps(const gw_engine *engine, gw_buf *out)
{
    GW_LIST_EACH (shard, &engine->shards, const gw_shard, in_engine) {
        if (out->size == GW_REPORTED_TENSORS * sizeof(gw_tensor_step))
            break;
        if (!shard->spec.stored)
            gw_buf_add(out, &(gw_tensor_step){shard->tensor, shard->step}, sizeof(gw_tensor_step));
    }
}

static void add_lists(gw_engine *engine, const gw_shard *oldest, gw_report *report)
{
    gw_buf *delays = &engine->listed_delays, *steps = &engine->listed_steps;
    gw_buf *tables = &engine->listed_tables;
    delays->size = steps->size = tables->size = 0;
    gw_delays_list(engine, oldest, delays);
    list_steps(engine, steps);
    gw_tables_list(engine, tables);
    report->delays = gw_buf_bytes(delays);
    report->steps = gw_buf_bytes(steps);
    report->tables = gw_buf_bytes(tables);
}

void gw_engine_report(gw_engine *engine)
{
    gw_time now = *engine->config.now;
    gw_msg msg = {.type = GW_MSG_REPORT, .report = engine->report};
    const gw_shard *oldest = NULL;
    GW_LIST_EACH (shard, &engine->begun, gw_shard, begun) {
        if (engine->view.paused || shard->step >= shard->limit || gw_phases_at_rest(shard))
            shard->since = now; /* the coordinator itself holds it back, or nobody waits */
        else if (!oldest || shard->since < oldest->since)
            oldest = shard;
    }
    if (oldest) {
        msg.report.stuck_tensor = oldest->tensor;
        msg.report.stuck_step = oldest->step;
        msg.report.stuck_for = now - oldest->since;
        msg.report.stuck_on = missing_ranks(oldest);
    }
    gw_async_report(engine, &msg.report);
    gw_clocks_report(engine, &msg.report);
    msg.report.engine = engine->number;
    msg.report.model_bytes = engine->store.owned_bytes;
    msg.report.held_bytes = engine->store.retired_bytes;
    msg.report.regions = engine->store.heap->regions;
    add_lists(engine, oldest, &msg.report);
    gw_engine_tell(engine, &msg);
}
