/* An engine's life, what the coordinator tells it, and the order in which it does its work. */
#include "server/engine/state.h"

#include <stdlib.h>

#include "server/engine/rounds.h"

static bool may_copy(gw_store *store, uint64_t bytes)
{
    return gw_engine_may_copy(GW_OWNER(store, gw_engine, store), bytes);
}

gw_engine *gw_engine_new(const gw_engine_config *config)
{
    uint32_t trainers = gw_rank_count(config->settings);
    gw_engine *engine = malloc(sizeof *engine);
    if (!engine)
        return NULL;
    *engine = (gw_engine){
        .config = *config,
        .store = {.heap = config->heap, .quota = config->quota, .may_copy = may_copy},
        .trainers = trainers,
        .words = (trainers + 63) / 64,
        .peers = calloc(trainers, sizeof(gw_peer)),
        .slots = calloc(config->slots, sizeof(gw_slot)),
        .window = GW_MIN(GW_MAX(config->slots / trainers, 1U), (uint32_t)GW_PUSH_WINDOW),
        .gate = GW_NO_STEP};
    gw_link *lists[] = {&engine->shards,         &engine->lanes,         &engine->unopened,
                        &engine->begun,          &engine->dirty,         &engine->ready,
                        &engine->hungry,         &engine->stalled,       &engine->free_slots,
                        &engine->foldable,       &engine->held_back,     &engine->shadows,
                        &engine->busy_feeds,     &engine->full_feeds,    &engine->follows,
                        &engine->stalled_pushes, &engine->stalled_stores};
    for (size_t i = 0; i < GW_LENGTH(lists); i++)
        gw_list_init(lists[i]);
    if (!engine->peers || !engine->slots ||
        (config->settings->mode == GW_MODE_ROUNDS && !gw_rounds_open(engine))) {
        gw_engine_free(engine);
        return NULL;
    }
    for (uint32_t i = config->slots; i--;) {
        engine->slots[i].span = (gw_span){
            (char *)config->inbox.data + i * config->settings->chunk_size, config->inbox.region};
        gw_slot_free(engine, &engine->slots[i]);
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
    gw_cut_discard(engine);
    gw_holdings_free(engine);
    gw_rounds_free(engine);
    gw_store_close(&engine->store);
    gw_buf_free(&engine->draft);
    gw_buf_free(&engine->listed_delays);
    gw_buf_free(&engine->listed_steps);
    gw_buf_free(&engine->listed_tables);
    gw_view_free(&engine->view);
    free(engine->peers);
    free(engine->slots);
    free(engine);
}

void gw_engine_tell(gw_engine *engine, const gw_msg *msg)
{
    engine->config.host->tell(engine->config.host, msg);
}

/* The engine can no longer keep its promises, so it closes no more steps and its server leaves. */
void gw_engine_break(gw_engine *engine, const gw_shard *shard, const gw_error *why)
{
    gw_error text = *why;
    if (shard)
        gw_error_set(&text, why->status, "cannot update '%s': %s", shard->spec.name, why->text);
    gw_msg leave = gw_outcome_msg(GW_MSG_LEAVE, why->status, text.text);
    if (!engine->broken)
        gw_engine_tell(engine, &leave);
    engine->broken = true;
}

void gw_engine_out_of_memory(gw_engine *engine)
{
    gw_engine_break(engine, NULL, &(gw_error){GW_ERR_LIMIT, "out of memory"});
}

gw_block *gw_engine_block(gw_engine *engine, uint32_t bytes, bool published)
{
    gw_error err;
    gw_block *block = gw_block_new(&engine->store, bytes, published, &err);
    if (!block)
        gw_engine_break(engine, NULL, &err);
    return block;
}

gw_block *gw_engine_take_draft(gw_engine *engine)
{
    if (engine->draft.failed)
        gw_engine_out_of_memory(engine);
    gw_block *block = gw_engine_block(engine, (uint32_t)engine->draft.size, true);
    if (block)
        memcpy(block->span.data, engine->draft.data, block->bytes);
    return block;
}

void gw_chunk_retry(gw_chunk *chunk)
{
    (chunk->async ? gw_async_retry : gw_chunk_try_close)(chunk);
    if (chunk->shard->storing)
        gw_stores_review(chunk->shard);
}

/* Sums made ahead of a follower would only take memory, and be out of the cache when it asks. */
static bool may_sweep(const gw_engine *engine)
{
    return !engine->on_break && !engine->holding && gw_list_empty(&engine->full_feeds);
}

static bool settle_one(gw_engine *engine)
{
    if (gw_cut_freeze(engine) || gw_feeds_work(engine))
        return true;
    gw_link *link = may_sweep(engine) ? gw_list_pop(&engine->dirty) : NULL;
    if (link) {
        gw_shard *shard = GW_OWNER(link, gw_shard, dirty.link);
        (gw_shard_async(shard) ? gw_async_sweep : gw_shard_close_ready)(shard);
        return true;
    }
    bool slot_to_be_had = !gw_list_empty(&engine->free_slots) || !gw_list_empty(&engine->foldable);
    if (slot_to_be_had && (link = gw_list_pop(&engine->hungry))) {
        gw_lane_grant(GW_OWNER(link, gw_lane, hungry));
        return true;
    }
    if ((link = gw_list_pop(&engine->ready))) {
        gw_lane_serve_pulls(GW_OWNER(link, gw_lane, ready));
        gw_lane_grant(GW_OWNER(link, gw_lane, ready));
        return true;
    }
    if (gw_rounds_work(engine) || gw_pushes_resume(engine) || gw_stores_resume(engine))
        return true;
    if (gw_list_empty(&engine->stalled))
        return false;
    gw_chunk *chunk = GW_OWNER(gw_list_pop(&engine->stalled), gw_chunk, stalled);
    gw_chunk_retry(chunk);
    return !gw_linked(&chunk->stalled);
}

/* Handlers only note what may have become possible. This does it, and so nothing recurses. */
void gw_engine_settle(gw_engine *engine)
{
    while (!engine->broken && settle_one(engine))
        continue;
}

void gw_engine_resume(gw_engine *engine)
{
    engine->swept = 0;
    engine->on_break = false;
    gw_engine_settle(engine);
}

/* Closing the lane first is the fence: nothing that the old process sent can land afterwards. */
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
        gw_seat_reset(&shard->seats[rank]);
        gw_seat_review(&shard->seats[rank]);
        if (shard->storing)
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
    gw_hold_review(engine);
    GW_LIST_EACH (shard, &engine->begun, gw_shard, begun)
        gw_shard_touch(shard); /* a pause may have ended */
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
    gw_status status =
        (msg->type == GW_MSG_AMEND ? gw_holding_amend : gw_holding_create)(engine, create, &err);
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
        gw_holding_drop(engine, msg->first.tensor);
    else
        gw_cut_control(engine, msg);
    gw_engine_settle(engine);
}

/* A reminder is repeated now and then, since its trainer may not have declared the tensor yet. */
static void remind(gw_engine *engine)
{
    gw_time now = *engine->config.now;
    GW_LIST_EACH (shard, &engine->begun, gw_shard, begun) {
        if (now - shard->since < GW_TICK)
            continue;
        for (uint32_t rank = 0; now >= engine->next_report && rank < engine->trainers; rank++)
            shard->seats[rank].reminded = 0;
        gw_step_remind(shard);
    }
}

void gw_engine_tick(gw_engine *engine)
{
    const gw_settings *settings = engine->config.settings;
    gw_lanes_review(engine);
    gw_follows_tick(engine);
    gw_cut_tick(engine);
    GW_LIST_EACH (shard, &engine->begun, gw_shard, begun)
        gw_phases_tick(shard);
    gw_engine_settle(engine);
    remind(engine);
    gw_clocks_tick(engine);
    if (!engine->view.number || *engine->config.now < engine->next_report)
        return;
    engine->next_report =
        *engine->config.now + GW_MIN(gw_heartbeat_interval(settings), settings->step_timeout / 10);
    gw_engine_report(engine);
}
