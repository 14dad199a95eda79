/*
 * Staging. Nothing of a site's model is summed until the coordinator says that it counts, so each
 * chunk is kept as it came: in memory while the budget lasts, and then on disk. A push is whole
 * once it has vouched for every chunk, by sending it or by matching the checksum of the one here.
 */
#include "server/engine/rounds.h"

#include <stdlib.h>
#include <string.h>

#include "common/math/finite.h"
#include "common/os/copy.h"

#define QUEUEING_ALLOWED (5 * GW_MS)

enum { ROUND_TRIPS_ALLOWED = 4 };

static gw_lane *lane_of(const gw_upload *upload)
{
    const gw_peer *peer = &upload->shard->engine->peers[upload->rank];
    return peer->view.incarnation == upload->incarnation && peer->lane &&
                   peer->lane->open.serial == upload->serial
               ? peer->lane
               : NULL;
}

/* ---- Chunks ---- */

static void release(const gw_chunk *chunk, gw_staged *staged)
{
    gw_engine *engine = chunk->shard->engine;
    if (staged->memory.data) {
        engine->store.heap->give(engine->store.heap, staged->memory);
        engine->rounds->in_memory -= gw_upload_bytes(chunk);
    }
    *staged = (gw_staged){.push = 0};
}

void gw_uploads_release(gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    for (uint32_t rank = 0; shard->uploads && rank < shard->engine->trainers; rank++)
        if (shard->uploads[rank].chunks)
            release(chunk, &shard->uploads[rank].chunks[chunk - shard->chunks]);
}

void gw_uploads_free(gw_shard *shard)
{
    for (uint32_t i = 0; shard->uploads && i < shard->chunk_count; i++)
        gw_uploads_release(&shard->chunks[i]);
    for (uint32_t rank = 0; shard->uploads && rank < shard->engine->trainers; rank++) {
        gw_list_remove(&shard->uploads[rank].turn.link);
        free(shard->uploads[rank].chunks);
    }
    free(shard->uploads);
}

/* A chunk keeps its place when it is replaced, so a round takes at most a model for each site. */
static void find_place(gw_engine *engine, gw_staged *staged, uint32_t bytes)
{
    gw_rounds *rounds = engine->rounds;
    gw_heap *heap = engine->store.heap;
    gw_error ignored;
    gw_span span;
    if (staged->memory.data || staged->offset)
        return;
    if (rounds->in_memory + bytes <= rounds->memory_limit &&
        !heap->take(heap, bytes, false, &span, &ignored)) {
        staged->memory = span;
        rounds->in_memory += bytes;
        return;
    }
    if (!rounds->has_spilled)
        gw_log(engine->config.log, GW_LOG_INFO,
               "engine %u has %s of uploads in memory, and stages the rest on disk",
               engine->config.index, gw_size_text(rounds->in_memory).text);
    rounds->has_spilled = true;
    staged->offset = rounds->on_disk + 1;
    rounds->on_disk += bytes;
}

/* ---- Pushes ---- */

static void finish(gw_upload *upload, gw_status status)
{
    const gw_shard *shard = upload->shard;
    gw_lane *lane = lane_of(upload);
    shard->engine->report.late_pushes += status == GW_ERR_LATE && upload->status != status;
    upload->state = GW_UPLOAD_FINISHED;
    upload->status = status;
    gw_list_remove(&upload->turn.link);
    if (!lane)
        return;
    const char *text = status == GW_ERR_STORAGE ? shard->engine->rounds->trouble.text : "";
    gw_lane_done(lane, shard, upload->op, status, upload->detail, text);
}

static void finish_if_whole(gw_upload *upload)
{
    if (upload->state == GW_UPLOAD_PENDING && upload->vouched == upload->shard->chunk_count &&
        !upload->writing)
        finish(upload, GW_OK);
}

static void vouch(gw_upload *upload, uint32_t position)
{
    upload->chunks[position].push = upload->number;
    upload->vouched++;
    finish_if_whole(upload);
}

static void review(gw_upload *upload)
{
    if (upload->state != GW_UPLOAD_PENDING)
        return;
    gw_engine *engine = upload->shard->engine;
    const gw_rounds *rounds = engine->rounds;
    gw_lane *lane = lane_of(upload);
    if (upload->round < rounds->open) {
        finish(upload, GW_ERR_LATE);
    } else if (lane && upload->round == rounds->open && !rounds->applying) {
        gw_queue_add(&lane->uploads, &upload->turn, upload->shard);
        gw_list_add(&engine->ready, &lane->ready);
    }
}

void gw_uploads_review(gw_engine *engine)
{
    GW_LIST_EACH (shard, &engine->shards, gw_shard, in_engine)
        for (uint32_t rank = 0; shard->uploads && rank < engine->trainers; rank++)
            review(&shard->uploads[rank]);
}

static gw_upload *upload_for(gw_shard *shard, uint32_t rank)
{
    if (!shard->uploads)
        shard->uploads = calloc(shard->engine->trainers, sizeof *shard->uploads);
    gw_upload *upload = shard->uploads ? &shard->uploads[rank] : NULL;
    if (upload && !upload->chunks)
        *upload = (gw_upload){
            .shard = shard, .rank = rank, .chunks = calloc(shard->chunk_count, sizeof(gw_staged))};
    if (upload && upload->chunks)
        return upload;
    gw_engine_break(shard->engine, shard, &(gw_error){GW_ERR_LIMIT, "out of memory"});
    return NULL;
}

/* A repeat on a new lane is asked only for what it has not vouched for. */
bool gw_on_upload(gw_lane *lane, gw_seat *seat, const gw_transfer *push)
{
    gw_shard *shard = seat->shard;
    gw_upload *upload = upload_for(shard, seat->rank);
    if (!upload)
        return true;
    bool same_process = upload->state && upload->incarnation == lane->open.incarnation;
    bool repeat = same_process && upload->op == push->op;
    if (repeat ? upload->serial == lane->open.serial
               : same_process && upload->state == GW_UPLOAD_PENDING)
        return false;
    if (!repeat) {
        upload->state = GW_UPLOAD_PENDING;
        upload->status = GW_OK;
        upload->number++;
        upload->vouched = 0;
        upload->incarnation = lane->open.incarnation;
        upload->op = push->op;
        upload->round = push->step;
    }
    upload->serial = lane->open.serial;
    upload->cursor = 0;
    if (upload->state == GW_UPLOAD_FINISHED)
        finish(upload, upload->status);
    else if (shard->valued_count < shard->chunk_count &&
             (shard->options.rule != GW_RULE_AVERAGE || shard->options.compress))
        finish(upload, GW_ERR_NO_VALUES);
    review(upload);
    return true;
}

/* ---- Grants ---- */

/* Few chunks in memory are ever checked, so theirs is not taken as they arrive. */
static uint64_t checksum_of(const gw_staged *staged, uint32_t bytes)
{
    return staged->memory.data ? gw_chunk_checksum(staged->memory.data, bytes) : staged->checksum;
}

static void grant(gw_lane *lane, const gw_upload *upload, gw_slot *slot, uint32_t position)
{
    const gw_shard *shard = upload->shard;
    const gw_staged *staged = &upload->chunks[position];
    uint32_t bytes = gw_upload_bytes(&shard->chunks[position]);
    gw_slot_grant(lane, slot, position, bytes,
                  &(gw_msg){.type = staged->push ? GW_MSG_CHECK : GW_MSG_GRANT,
                            .transfer = {.tensor = shard->tensor,
                                         .op = upload->op,
                                         .chunk = shard->chunks[position].index,
                                         .detail = staged->push ? checksum_of(staged, bytes) : 0}});
}

/* False if the lane has to wait. */
static bool grant_one(gw_lane *lane, gw_upload *upload)
{
    const gw_shard *shard = upload->shard;
    while (upload->cursor < shard->chunk_count &&
           upload->chunks[upload->cursor].push == upload->number)
        upload->cursor++;
    if (upload->cursor == shard->chunk_count) {
        gw_list_remove(&upload->turn.link);
        return true;
    }
    if (!shard->chunks[upload->cursor].elements) {
        vouch(upload, upload->cursor);
        return true;
    }
    if (lane->grant_count >= gw_grant_window(lane))
        return false;
    gw_link *free_slot = gw_list_pop(&lane->engine->free_slots);
    if (free_slot)
        grant(lane, upload, GW_OWNER(free_slot, gw_slot, link), upload->cursor++);
    else
        gw_list_add(&lane->engine->hungry, &lane->hungry);
    return free_slot;
}

void gw_uploads_grant(gw_lane *lane)
{
    while (!gw_list_empty(&lane->uploads) &&
           grant_one(lane, GW_OWNER(lane->uploads.next, gw_upload, turn.link)))
        continue;
}

/*
 * The window doubles in each round trip until grants take a few of them to be answered. It then
 * fills the link, and a longer queue would only hold up the pings behind it.
 */
static void adapt_window(gw_lane *lane, const gw_slot *slot)
{
    const gw_engine *engine = lane->engine;
    gw_time taken = GW_MAX(*engine->config.now - slot->granted, (gw_time)1);
    uint32_t window = gw_grant_window(lane), most = engine->config.slots / engine->trainers;
    lane->round_trip = lane->round_trip ? GW_MIN(lane->round_trip, taken) : taken;
    if (taken > ROUND_TRIPS_ALLOWED * lane->round_trip + QUEUEING_ALLOWED)
        lane->window = window - (window > engine->window);
    else if (2 * lane->grant_count >= window)
        lane->window = window + (window < most);
}

/* The push that the slot was granted to, unless that has ended since. */
static gw_upload *awaiting(const gw_lane *lane, const gw_slot *slot)
{
    const gw_shard *shard = gw_shard_find(lane->engine, slot->tensor);
    gw_upload *upload = shard && shard->uploads ? &shard->uploads[lane->open.rank] : NULL;
    return upload && upload->state == GW_UPLOAD_PENDING && upload->op == slot->op &&
                   lane_of(upload) == lane
               ? upload
               : NULL;
}

/* ---- Arrivals ---- */

static bool all_finite(gw_upload *upload, const gw_chunk *chunk, const void *data)
{
    const gw_shard *shard = upload->shard;
    bool scaled = shard->options.compress;
    size_t count = scaled ? gw_delta_blocks(chunk->elements) : chunk->elements;
    if (shard->options.nonfinite == GW_NONFINITE_PASS || shard->spec.dtype == GW_I64)
        return true;
    gw_dtype dtype = scaled ? GW_F32 : shard->spec.dtype;
    size_t at = gw_find_nonfinite(dtype, dtype, data, count);
    upload->detail =
        gw_chunk_first(&shard->layout, chunk->index) + at * (scaled ? GW_DELTA_BLOCK : 1);
    return at == count;
}

/* A slot that goes to the disk stays taken until it is written, which slows its senders. */
static void stage(gw_upload *upload, gw_slot *slot)
{
    gw_engine *engine = upload->shard->engine;
    gw_staged *staged = &upload->chunks[slot->position];
    find_place(engine, staged, slot->bytes);
    if (staged->memory.data) {
        gw_copy_around_cache(staged->memory.data, slot->span.data, slot->bytes);
        gw_slot_free(engine, slot);
    } else {
        gw_slot_write *write = &engine->rounds->writes[slot - engine->slots];
        staged->checksum = gw_chunk_checksum(slot->span.data, slot->bytes);
        *write = (gw_slot_write){{.kind = GW_SPILL_WRITE,
                                  .offset = staged->offset - 1,
                                  .data = slot->span.data,
                                  .bytes = slot->bytes},
                                 upload->rank};
        upload->writing++;
        engine->config.host->spill(engine->config.host, &write->job);
    }
    vouch(upload, slot->position);
}

void gw_on_upload_data(gw_lane *lane, gw_slot *slot)
{
    gw_engine *engine = lane->engine;
    gw_upload *upload = awaiting(lane, slot);
    adapt_window(lane, slot);
    if (!upload) { /* first values, or too late */
        gw_on_data(lane, slot);
        return;
    }
    gw_slot_take_back(lane, slot);
    engine->report.bytes_in += slot->bytes;
    if (all_finite(upload, &upload->shard->chunks[slot->position], slot->span.data)) {
        stage(upload, slot);
    } else {
        gw_slot_free(engine, slot);
        finish(upload, GW_ERR_NONFINITE);
    }
}

bool gw_on_keep(gw_lane *lane, const gw_transfer *keep)
{
    gw_engine *engine = lane->engine;
    gw_slot *slot = keep->slot < engine->config.slots ? &engine->slots[keep->slot] : NULL;
    if (!slot || slot->lane != lane)
        return false;
    gw_upload *upload = awaiting(lane, slot);
    if (upload && !upload->chunks[slot->position].push)
        return false;
    adapt_window(lane, slot);
    gw_slot_take_back(lane, slot);
    if (upload)
        vouch(upload, slot->position);
    gw_slot_free(engine, slot);
    return true;
}

void gw_uploads_written(gw_engine *engine, gw_spill_job *job, const gw_error *outcome)
{
    const gw_slot_write *write = GW_OWNER(job, gw_slot_write, job);
    gw_slot *slot = &engine->slots[write - engine->rounds->writes];
    gw_shard *shard = gw_shard_find(engine, slot->tensor);
    gw_upload *upload = shard && shard->uploads ? &shard->uploads[write->rank] : NULL;
    gw_slot_free(engine, slot);
    if (!upload || !upload->writing)
        return;
    upload->writing--;
    if (outcome->status) {
        engine->rounds->trouble = *outcome;
        upload->chunks[slot->position].push = 0;
    }
    if (outcome->status && upload->state == GW_UPLOAD_PENDING)
        finish(upload, GW_ERR_STORAGE);
    finish_if_whole(upload);
}
