#include "server/engine/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/core/chunk.h"
#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/tensors.h"
#include "server/engine/core/work.h"
#include "server/engine/data/staged.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/requests/stores.h"
#include "server/store/bucket.h"

typedef struct held_chunk {
    gw_block *planes[GW_PLANE_COUNT];
    gw_bucket_image bucket;
} held_chunk;

/* Has its own copy of the spec, since it outlives the shard if the tensor is dropped. */
typedef struct held_shard {
    gw_spec spec;
    gw_ckpt_chunk *chunks;
    held_chunk *holds;
} held_shard;

typedef struct gw_snapshot {
    uint64_t id;
    gw_time since;
    size_t wanted, count; /* shards to hold, and held so far */
    held_shard *shards;
    gw_ckpt_slice *slices;
    gw_buf entries; /* the list that HELD carries */
    bool writing, urgent;
    gw_ckpt_job job;
} gw_snapshot;

static void release(gw_engine *engine, held_chunk *held)
{
    for (size_t plane = 0; plane < GW_PLANE_COUNT; plane++)
        gw_block_release(&engine->store, &held->planes[plane]);
    gw_bucket_release(&engine->store, &held->bucket);
}

void gw_snapshot_discard(gw_engine *engine)
{
    gw_snapshot *snapshot = engine->saves.snapshot;
    if (!snapshot)
        return;
    for (size_t i = 0; i < snapshot->count; i++) {
        for (size_t j = 0; j < snapshot->slices[i].chunk_count; j++)
            release(engine, &snapshot->shards[i].holds[j]);
        free((char *)snapshot->shards[i].spec.name);
        free(snapshot->shards[i].chunks);
        free(snapshot->shards[i].holds);
    }
    free((char *)snapshot->job.draft);
    free(snapshot->shards);
    free(snapshot->slices);
    gw_buf_free(&snapshot->entries);
    free(snapshot);
    engine->saves.snapshot = NULL;
}

static void out_of_memory(gw_engine *engine)
{
    gw_engine_break(engine, NULL,
                    &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory for a checkpoint"});
}

static void add_entry(gw_buf *list, const gw_shard *shard, uint64_t step)
{
    gw_codec codec = gw_writer(list);
    gw_code_snapshot_entry(
        &codec, &(gw_snapshot_entry){.tensor = shard->tensor,
                                     .whole = shard->valued_count == shard->chunk_count,
                                     .step = step,
                                     .closed = shard->step,
                                     .barriers = shard->barriers,
                                     .hyper = shard->applied,
                                     .hyper_step = gw_shard_async(shard) ? 0 : shard->applied_at});
}

static void reply(gw_engine *engine, gw_msg_type type, uint64_t id, const gw_buf *list)
{
    if (list->failed)
        out_of_memory(engine);
    else
        gw_engine_tell(
            engine,
            &(gw_msg){.type = type,
                      .save = {.id = id, .engine = engine->number, .list = gw_buf_bytes(list)}});
}

/* ---- Holding shards ---- */

/* Lets a shard go on, with the steps and writes that waited for the snapshot. */
static void run_on(gw_shard *shard)
{
    shard->snapshot.pending = shard->snapshot.is_final = shard->snapshot.overdue = false;
    shard->snapshot.limit = GW_NO_STEP;
    gw_shard_mark_dirty(shard);
    if (shard->writes.waiting)
        gw_stores_review(shard);
}

/*
 * Holds every block of the shard. What was written under a staged step belongs to that step, and is
 * left out. The exception is rule=average, where such values are a local optimizer's parameters,
 * sent for this very checkpoint.
 */
static void hold(gw_shard *shard)
{
    bool current = shard->spec.options.rule == GW_RULE_AVERAGE;
    gw_snapshot *snapshot = shard->engine->saves.snapshot;
    held_shard *held = &snapshot->shards[snapshot->count];
    gw_ckpt_slice *slice = &snapshot->slices[snapshot->count++];
    *held = (held_shard){shard->spec, calloc(shard->chunk_count, sizeof *held->chunks),
                         calloc(shard->chunk_count, sizeof *held->holds)};
    held->spec.name = strdup(shard->spec.name);
    if (!held->chunks || !held->holds || !held->spec.name) {
        out_of_memory(shard->engine);
        return;
    }
    *slice = (gw_ckpt_slice){&held->spec, shard->chunk_count, held->chunks};
    for (uint32_t i = 0; i < shard->chunk_count; i++) {
        const gw_chunk *chunk = &shard->chunks[i];
        held->chunks[i] = (gw_ckpt_chunk){
            .index = chunk->index,
            .updates = current ? chunk->updates : gw_chunk_former_updates(chunk),
            .overflowed = current ? chunk->overflow : gw_chunk_former_overflow(chunk),
            .holder = &held->holds[i],
            .bucket = &held->holds[i].bucket};
        if (chunk->bucket && !gw_bucket_hold(chunk->bucket, chunk->step, &held->holds[i].bucket))
            out_of_memory(shard->engine);
        for (size_t plane = 0; plane < GW_PLANE_COUNT; plane++) {
            gw_block *block =
                gw_block_hold(current ? chunk->planes[plane] : gw_chunk_former(chunk, plane));
            held->holds[i].planes[plane] = block;
            held->chunks[i].planes[plane] = block ? block->span.data : NULL;
        }
    }
    add_entry(&snapshot->entries, shard, shard->step);
    run_on(shard);
    if (snapshot->count == snapshot->wanted)
        reply(shard->engine, GW_MSG_HELD, snapshot->id, &snapshot->entries);
}

static void hold_if_due(gw_shard *shard)
{
    if (shard->engine->recovering)
        return;
    if (shard->snapshot.pending && shard->step >= shard->snapshot.limit)
        hold(shard);
    /* Another engine has closed the step, whose only pusher may have died before pushing here. */
    if (shard->snapshot.pending && shard->snapshot.barriers != GW_NO_STEP) {
        gw_step_begin(shard, shard->snapshot.barriers);
        gw_shard_mark_dirty(shard);
    }
}

void gw_snapshot_review(gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    hold_if_due(shard);
    if (engine->recovering || !gw_shard_async(shard) || shard->step < engine->saves.due_step ||
        engine->saves.due_reported || gw_spec_is_scratch(&shard->spec))
        return;
    engine->saves.due_reported = true;
    gw_engine_tell(engine,
                   &(gw_msg){.type = GW_MSG_SAVE,
                             .save = {.reason = GW_SAVE_PERIODIC, .step = engine->saves.due_step}});
}

/*
 * A step that reached its quorum in some chunks may have lost those pushers in the rest, which then
 * wait for whoever is waiting for this checkpoint.
 */
void gw_snapshot_tick(gw_engine *engine)
{
    if (!engine->saves.snapshot || *engine->config.now - engine->saves.snapshot->since <
                                       2 * engine->config.settings->job.dead_after)
        return;
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine) {
        if (!gw_step_has_begun(shard))
            continue;
        shard->snapshot.overdue = shard->snapshot.pending && shard->snapshot.barriers != GW_NO_STEP;
        if (shard->snapshot.overdue)
            gw_shard_mark_dirty(shard);
    }
}

/* ---- The coordinator's messages ---- */

/*
 * A FREEZE waits for the last checkpoint to be written, and for the writes that hold a lock. In a
 * new epoch those are known only once the trainers have resumed, which a trial save does not wait
 * for.
 */
bool gw_snapshot_freeze(gw_engine *engine)
{
    gw_buf list = {0};
    if (!engine->saves.freeze_id || engine->saves.snapshot || engine->saves.locks ||
        (engine->recovering && !engine->saves.freeze_is_trial))
        return false;
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine) {
        shard->snapshot.limit = gw_step_next_whole(shard);
        add_entry(&list, shard, shard->snapshot.limit);
    }
    reply(engine, GW_MSG_FROZEN, engine->saves.freeze_id, &list);
    engine->saves.freeze_id = 0;
    gw_buf_free(&list);
    return true;
}

static void thaw(gw_engine *engine, uint64_t due_step)
{
    engine->saves.due_reported &= due_step == engine->saves.due_step;
    engine->saves.due_step = due_step;
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine)
        run_on(shard);
}

static void on_snapshot(gw_engine *engine, const gw_save *save)
{
    size_t wanted = 0;
    thaw(engine, save->step);
    for (gw_codec list = gw_reader(save->list); gw_codec_more(&list);) {
        gw_snapshot_entry entry;
        gw_code_snapshot_entry(&list, &entry);
        gw_shard *shard = list.failed ? NULL : gw_shard_find(engine, entry.tensor);
        if (shard && !shard->snapshot.pending) {
            shard->snapshot.pending = true;
            shard->snapshot.is_final = save->reason == GW_SAVE_FINAL;
            shard->snapshot.limit = gw_shard_async(shard) ? 0 : entry.step;
            shard->snapshot.barriers = entry.barriers;
            wanted++;
        }
    }
    gw_snapshot *snapshot = engine->saves.snapshot = calloc(1, sizeof *snapshot);
    if (snapshot)
        *snapshot = (gw_snapshot){.id = save->id,
                                  .since = *engine->config.now,
                                  .wanted = wanted,
                                  .shards = calloc(wanted + 1, sizeof(held_shard)),
                                  .slices = calloc(wanted + 1, sizeof(gw_ckpt_slice))};
    if (!snapshot || !snapshot->shards || !snapshot->slices) {
        out_of_memory(engine);
        return;
    }
    if (!wanted)
        reply(engine, GW_MSG_HELD, save->id, &snapshot->entries);
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine)
        hold_if_due(shard);
}

static void on_write(gw_engine *engine, const gw_save *write)
{
    gw_snapshot *snapshot = engine->saves.snapshot;
    snapshot->job = (gw_ckpt_job){.draft = strdup(write->text),
                                  .engine = engine->number,
                                  .chunk_elements = gw_chunk_elements(engine->config.settings),
                                  .slice_count = snapshot->count,
                                  .slices = snapshot->slices};
    snapshot->urgent = write->reason == GW_SAVE_FINAL;
    snapshot->writing = snapshot->job.draft;
    if (snapshot->writing)
        engine->config.host->save(engine->config.host, &snapshot->job);
    else
        out_of_memory(engine);
}

void gw_snapshot_control(gw_engine *engine, const gw_msg *msg)
{
    gw_snapshot *snapshot = engine->saves.snapshot;
    if (msg->type == GW_MSG_FREEZE) {
        engine->saves.freeze_id = msg->save.id;
        engine->saves.freeze_is_trial = msg->save.reason == GW_SAVE_TRIAL;
    } else if (msg->type == GW_MSG_SNAPSHOT && !snapshot) {
        on_snapshot(engine, &msg->save);
    } else if (msg->type == GW_MSG_WRITE && snapshot && !snapshot->writing) {
        on_write(engine, &msg->save);
    } else if (msg->type == GW_MSG_WRITE && snapshot) { /* another checkpoint waits for this one */
        snapshot->urgent = true;
    } else if (msg->type == GW_MSG_THAW) {
        engine->saves.freeze_id = 0;
        thaw(engine, msg->save.step);
        if (snapshot && snapshot->writing)
            engine->config.host->cancel_save(engine->config.host);
        else
            gw_snapshot_discard(engine);
    }
}

/* ---- The host's writing ---- */

bool gw_snapshot_is_awaited(const gw_engine *engine)
{
    const gw_work *work = &engine->work;
    return !gw_list_empty(&work->stalled_chunks) || !gw_list_empty(&work->stalled_pushes) ||
           !gw_list_empty(&work->stalled_stores) || engine->saves.snapshot->urgent;
}

void gw_snapshot_chunk_saved(gw_engine *engine, const gw_ckpt_chunk *chunk)
{
    engine->report.chunks_saved++;
    release(engine, chunk->holder);
}

void gw_snapshot_part_saved(gw_engine *engine, const gw_ckpt_part *part, const gw_error *outcome)
{
    gw_engine_tell(engine, &(gw_msg){.type = GW_MSG_WRITTEN,
                                     .save = {.id = engine->saves.snapshot->id,
                                              .engine = engine->number,
                                              .bytes = part->bytes,
                                              .checksum = part->checksum,
                                              .status = outcome->status,
                                              .text = outcome->status ? outcome->text : ""}});
    gw_snapshot_discard(engine);
}
