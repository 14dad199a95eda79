#include "server/engine/modes/push.h"

#include <stdlib.h>

#include "server/engine/core/chunk.h"
#include "server/engine/core/context.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/shard.h"
#include "server/engine/data/batch.h"

static bool hyper_plausible(const gw_shard *shard, const gw_hyper *hyper)
{
    if (gw_hyper_equal(hyper, &shard->options.hyper))
        return true;
    gw_options options = shard->options;
    gw_error ignored;
    options.hyper = *hyper;
    return !gw_options_check(&options, &ignored);
}

static bool gradient_plausible(const gw_shard *shard, const gw_push_body *push)
{
    if (shard->table)
        return !push->staged && !push->zero_copy && !(push->empty && push->rows) &&
               gw_batch_plausible(shard, push->rows, push->data, true);
    return !push->data.size || (shard->chunk_count == 1 && !push->empty &&
                                push->data.size == gw_wire_bytes(shard->chunks));
}

bool gw_push_plausible(const gw_shard *shard, const gw_push_body *push)
{
    return push->weight >= 0 && push->weight <= GW_MAX_WEIGHT && gradient_plausible(shard, push) &&
           !(push->staged && shard->options.quorum) && hyper_plausible(shard, &push->hyper);
}

bool gw_decide_plausible(const gw_shard *shard, const gw_decide_body *decide)
{
    return decide->scale >= 0 && decide->scale <= GW_MAX_WEIGHT &&
           hyper_plausible(shard, &decide->hyper);
}

const gw_hyper *gw_rank_first_hyper(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    bool initial = shard->engine->peers[rs->rank].view.initial;
    return initial && gw_shard_async(shard) ? &shard->initial_hyper : &shard->applied;
}

bool gw_rank_keep_hyper(gw_rank_state *rs, const gw_hyper *hyper)
{
    rs->hyper = rs->hyper ? rs->hyper : malloc(sizeof *hyper);
    if (rs->hyper)
        *rs->hyper = *hyper;
    else
        gw_engine_out_of_memory(rs->shard->engine);
    return rs->hyper;
}

uint32_t gw_push_recall(gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    gw_rank_push *push = &rs->push;
    uint32_t counted = 0;
    for (uint32_t i = shard->chunk_count; i--;) {
        gw_last_push last = shard->chunks[i].last_pushes[rs->rank];
        if (last.step != gw_step_tag(push->step) || last.outcome == GW_OUTCOME_DROPPED)
            continue;
        counted++;
        if (last.outcome == GW_OUTCOME_MISMATCH) {
            push->status = GW_ERR_MISMATCH;
        } else if (last.outcome == GW_OUTCOME_FULL && shard->table) {
            push->status = GW_ERR_LIMIT;
            gw_error_set(&shard->table->trouble, GW_ERR_LIMIT, "it is full");
        } else if (last.outcome == GW_OUTCOME_NONFINITE && push->status != GW_ERR_MISMATCH) {
            push->status = GW_ERR_NONFINITE;
        }
    }
    return counted;
}

void gw_push_finish(gw_rank_state *rs, const char *conflict)
{
    gw_rank_push *push = &rs->push;
    const gw_shard *shard = rs->shard;
    gw_lane *lane = gw_rank_lane(rs, push->serial);
    const char *text = "";
    push->state = GW_PUSH_FINISHED;
    gw_list_remove(&push->entry.link);
    if (push->status == GW_ERR_MISMATCH)
        text = conflict ? conflict : "the ranks did not agree";
    else if (shard->table && push->status && push->status != GW_ERR_LATE)
        text = shard->table->trouble.text;
    if (lane)
        gw_lane_done(lane, shard, push->op,
                     (gw_done_body){.status = push->status, .missed = push->missed, .text = text});
}
