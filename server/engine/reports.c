#include "server/engine/reports.h"

#include "server/engine/core/context.h"
#include "server/engine/core/delays.h"
#include "server/engine/data/table.h"
#include "server/engine/modes/async/applying.h"
#include "server/engine/modes/async/clocks.h"
#include "server/engine/modes/sync/waits.h"

static void list_steps(const gw_engine *engine, gw_buf *out)
{
    GW_LIST_EACH (shard, &engine->shards, const gw_shard, in_engine) {
        if (out->size == GW_REPORTED_TENSORS * sizeof(gw_tensor_step))
            break;
        if (!shard->spec.stored)
            gw_buf_add(out, &(gw_tensor_step){shard->tensor, shard->step}, sizeof(gw_tensor_step));
    }
}

static void add_lists(gw_engine *engine, gw_report *report)
{
    gw_buf *delays = &engine->report_lists->delays, *steps = &engine->report_lists->steps;
    gw_buf *tables = &engine->report_lists->tables;
    delays->size = steps->size = tables->size = 0;
    gw_delays_list(engine, delays);
    list_steps(engine, steps);
    gw_tables_list(engine, tables);
    report->delays = gw_buf_bytes(delays);
    report->steps = gw_buf_bytes(steps);
    report->tables = gw_buf_bytes(tables);
}

void gw_report_send(gw_engine *engine)
{

    gw_msg msg = {.type = GW_MSG_REPORT, .report = engine->report};
    const gw_shard *oldest = gw_waits_report(engine, &msg.report);
    gw_async_report(engine, &msg.report);
    gw_clocks_report(engine, &msg.report);
    if (oldest)
        gw_waits_charge_missing(oldest);
    msg.report.engine = engine->number;
    msg.report.model_bytes = engine->store.owned_bytes;
    msg.report.held_bytes = engine->store.retired_bytes;
    msg.report.regions = engine->store.heap->regions;
    add_lists(engine, &msg.report);
    gw_engine_tell(engine, &msg);
}

void gw_report_lists_free(gw_report_lists *lists)
{
    gw_buf_free(&lists->delays);
    gw_buf_free(&lists->steps);
    gw_buf_free(&lists->tables);
}
