/* An engine's life, and the events that come from its coordinator and its host. */
#include "server/engine/engine.h"

#include <stdlib.h>

#include "server/engine/core/context.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/work.h"
#include "server/engine/declarations.h"
#include "server/engine/epochs.h"
#include "server/engine/lanes.h"
#include "server/engine/modes/async/clocks.h"
#include "server/engine/modes/rounds/round.h"
#include "server/engine/modes/rounds/rounds.h"
#include "server/engine/modes/sync/reminders.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/modes/sync/sync.h"
#include "server/engine/progress.h"
#include "server/engine/replication/followers.h"
#include "server/engine/replication/receiver.h"
#include "server/engine/reports.h"
#include "server/engine/requests/stores.h"
#include "server/engine/shards.h"
#include "server/engine/snapshot.h"

/* An engine and its layers' state, in one allocation. */
typedef struct whole_engine {
    gw_engine engine;
    gw_replication replication;
    gw_sync_engine sync;
    gw_async_engine async;
    gw_report_lists report_lists;
} whole_engine;

static bool may_copy(gw_store *store, uint64_t bytes)
{
    return gw_engine_may_copy(GW_OWNER(store, gw_engine, store), bytes);
}

gw_engine *gw_engine_new(const gw_engine_config *config)
{
    uint32_t trainers = gw_rank_count(config->settings);
    whole_engine *whole = calloc(1, sizeof *whole);
    if (!whole)
        return NULL;
    gw_engine *engine = &whole->engine;
    *engine =
        (gw_engine){.config = *config,
                    .store = {.heap = config->heap, .quota = config->quota, .may_copy = may_copy},
                    .trainers = trainers,
                    .words = (trainers + 63) / 64,
                    .peers = calloc(trainers, sizeof(gw_peer)),
                    .saves.due_step = GW_NO_STEP,
                    .replication = &whole->replication,
                    .sync = &whole->sync,
                    .async = &whole->async,
                    .report_lists = &whole->report_lists};
    gw_link *lists[] = {&engine->shards,   &engine->backups,   &engine->lanes,
                        &engine->unopened, &whole->sync.begun, &whole->async.held_back};
    for (size_t i = 0; i < GW_LENGTH(lists); i++)
        gw_list_init(lists[i]);
    gw_work_init(&engine->work);
    gw_replication_init(engine->replication);
    if (!engine->peers || !gw_pool_open(engine) ||
        (config->settings->job.mode == GW_MODE_ROUNDS && !gw_rounds_open(engine))) {
        gw_engine_free(engine);
        return NULL;
    }
    return engine;
}

void gw_engine_free(gw_engine *engine)
{
    if (!engine)
        return;
    gw_epoch_end(engine);
    GW_LIST_EACH (lane, &engine->unopened, gw_lane, in_engine)
        gw_lane_close(lane);
    gw_snapshot_discard(engine);
    gw_declarations_free(engine);
    gw_rounds_free(engine);
    gw_store_close(&engine->store);
    gw_buf_free(&engine->replication->draft);
    gw_report_lists_free(engine->report_lists);
    gw_view_free(&engine->view);
    free(engine->peers);
    gw_pool_close(engine);
    free(GW_OWNER(engine, whole_engine, engine));
}

/* ---- The coordinator's messages ---- */

/*
 * Follows the view for one rank. If another process has it now, the old one's lane is closed first,
 * so that nothing which it sent can land afterwards.
 */
static void update_peer(gw_engine *engine, uint32_t rank)
{
    gw_peer *peer = &engine->peers[rank];
    const gw_view_trainer *now = &engine->view.trainers[rank];
    engine->has_replacements |= now->presence == GW_LIVE && !now->initial;
    if (peer->lane && !gw_lane_may_be(peer->lane, rank))
        gw_lane_close(peer->lane);
    if (now->incarnation == peer->view.incarnation && now->presence == peer->view.presence)
        return;
    if (peer->lane)
        gw_lane_close(peer->lane);
    *peer = (gw_peer){.view = *now};
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine) {
        gw_rank_state_reset(&shard->ranks[rank]);
        gw_step_review_rank(&shard->ranks[rank]);
        if (shard->writes.waiting)
            gw_stores_review(shard);
    }
}

static void on_view(gw_engine *engine, gw_bytes bytes)
{
    gw_view *view = &engine->view;
    uint64_t epoch = view->epoch;
    gw_error err;
    if (gw_view_read(bytes, view, &err)) {
        gw_engine_break(engine, NULL, &err);
        return;
    }
    if (view->trainer_count != engine->trainers || engine->config.server >= view->server_count) {
        gw_error_set(&err, GW_ERR_TRANSPORT, "the coordinator's view is of another job");
        gw_engine_break(engine, NULL, &err);
        return;
    }
    engine->number = gw_view_first_engine(view, engine->config.server) + engine->config.index;
    for (uint32_t rank = 0; rank < engine->trainers; rank++)
        update_peer(engine, rank);
    if (view->epoch != epoch)
        gw_epoch_begin(engine);
    gw_epoch_review(engine);
    gw_sync_review(engine);
    gw_clocks_review(engine);
    gw_lanes_review(engine);
}

static void on_create(gw_engine *engine, const gw_msg *msg)
{
    const gw_declaration *create = &msg->declaration;
    gw_error err;
    if (!engine->has_model && !gw_spec_is_scratch(&create->spec)) {
        engine->has_model = true;
        engine->report.top_step = 0;
    }
    gw_status status = (msg->type == GW_MSG_AMEND ? gw_declarations_amend
                                                  : gw_declarations_create)(engine, create, &err);
    uint64_t id = engine->view.epoch << 32 | create->tensor;
    gw_engine_tell(
        engine, &(gw_msg){.type = GW_MSG_CREATED, .outcome = {id, status, status ? err.text : ""}});
}

void gw_engine_control(gw_engine *engine, const gw_msg *msg)
{
    if (engine->broken)
        return;
    if (msg->type == GW_MSG_VIEW)
        on_view(engine, msg->view);
    else if (msg->type == GW_MSG_CREATE || msg->type == GW_MSG_AMEND)
        on_create(engine, msg);
    else if (msg->type == GW_MSG_ROUND)
        gw_on_round(engine, &msg->round);
    else if (msg->type == GW_MSG_DROP)
        gw_declarations_drop(engine, msg->drop.tensor);
    else
        gw_snapshot_control(engine, msg);
    gw_engine_progress(engine);
}

/* ---- The host's events ---- */

void gw_engine_tick(gw_engine *engine)
{
    const gw_settings *settings = engine->config.settings;
    gw_lanes_review(engine);
    gw_receivers_tick(engine);
    gw_snapshot_tick(engine);
    gw_sync_tick(engine);
    gw_engine_progress(engine);
    gw_reminders_tick(engine);
    gw_clocks_tick(engine);
    if (!engine->view.number || *engine->config.now < engine->next_report)
        return;
    engine->next_report = *engine->config.now +
                          GW_MIN(gw_heartbeat_interval(settings), settings->job.step_timeout / 10);
    gw_report_send(engine);
}

void gw_engine_resume(gw_engine *engine)
{
    engine->work.swept = 0;
    engine->work.yielded = false;
    gw_engine_progress(engine);
}

void gw_engine_spilled(gw_engine *engine, gw_spill_job *job, const gw_error *outcome)
{
    gw_rounds_spilled(engine, job, outcome);
    gw_engine_progress(engine);
}

bool gw_engine_training(const gw_engine *engine)
{
    return *engine->config.now - engine->last_data < GW_SECOND && !gw_snapshot_is_awaited(engine);
}

void gw_engine_chunk_saved(gw_engine *engine, const gw_ckpt_chunk *chunk)
{
    gw_snapshot_chunk_saved(engine, chunk);
    gw_engine_progress(engine);
}

void gw_engine_part_saved(gw_engine *engine, const gw_ckpt_part *part, const gw_error *outcome)
{
    gw_snapshot_part_saved(engine, part, outcome);
    gw_engine_progress(engine);
}
