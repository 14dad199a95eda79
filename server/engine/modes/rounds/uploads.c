#include "server/engine/modes/rounds/uploads.h"

#include <stdlib.h>

#include "common/math/finite.h"
#include "common/os/copy.h"
#include "server/engine/core/context.h"
#include "server/engine/core/grants.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/tensors.h"
#include "server/engine/modes/rounds/round.h"

#define QUEUEING_ALLOWED (5 * GW_MS)

enum { ROUND_TRIPS_ALLOWED = 4 };

/* The lane on which the upload's latest push came, or NULL if that has closed. */
static gw_lane *lane_of(const gw_upload *upload)
{
    const gw_peer *peer = &upload->shard->engine->peers[upload->rank];
    return peer->view.incarnation == upload->incarnation && peer->lane &&
                   peer->lane->open.serial == upload->serial
               ? peer->lane
               : NULL;
}

/* ---- Pushes ---- */

static void finish(gw_upload *upload, gw_status status)
{
    const gw_shard *shard = upload->shard;
    gw_lane *lane = lane_of(upload);
    shard->engine->report.late_pushes += status == GW_ERR_LATE && upload->status != status;
    upload->state = GW_UPLOAD_FINISHED;
    upload->status = status;
    gw_list_remove(&upload->entry.link);
    if (!lane)
        return;
    const char *text = status == GW_ERR_STORAGE ? shard->engine->rounds->trouble.text : "";
    gw_lane_done(
        lane, shard, upload->op,
        (gw_done_body){.status = status, .nonfinite_at = upload->nonfinite_at, .text = text});
}

static void finish_if_whole(gw_upload *upload)
{
    if (upload->state == GW_UPLOAD_PENDING && upload->confirmed == upload->shard->chunk_count &&
        !upload->writing)
        finish(upload, GW_OK);
}

static void confirm(gw_upload *upload, uint32_t position)
{
    upload->chunks[position].push = upload->number;
    upload->confirmed++;
    finish_if_whole(upload);
}

/* Ends a push whose round has closed, and queues one for the open round. */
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
        gw_lane_queue(lane, &lane->uploads, &upload->entry, upload->shard);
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
        *upload = (gw_upload){.shard = shard,
                              .rank = rank,
                              .chunks = calloc(shard->chunk_count, sizeof(gw_uploaded))};
    if (upload && upload->chunks)
        return upload;
    gw_engine_break(shard->engine, shard,
                    &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory"});
    return NULL;
}

/* A repeat on a new lane is asked only for what it has not confirmed. */
bool gw_on_upload(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push)
{
    gw_shard *shard = rs->shard;
    gw_upload *upload = upload_for(shard, rs->rank);
    if (!upload)
        return true;
    bool same_process = upload->state && upload->incarnation == lane->open.incarnation;
    bool repeat = same_process && upload->op == push->head.op;
    if (repeat ? upload->serial == lane->open.serial
               : same_process && upload->state == GW_UPLOAD_PENDING)
        return false;
    if (!repeat) {
        upload->state = GW_UPLOAD_PENDING;
        upload->status = GW_OK;
        upload->number++;
        upload->confirmed = 0;
        upload->incarnation = lane->open.incarnation;
        upload->op = push->head.op;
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

/* Few chunks in memory are ever checked, so their checksums are not taken as they arrive. */
static uint64_t checksum_of(const gw_uploaded *kept, uint32_t bytes)
{
    return kept->memory.data ? gw_chunk_checksum(kept->memory.data, bytes) : kept->checksum;
}

static void grant(gw_lane *lane, const gw_upload *upload, gw_recv_buffer *buffer, uint32_t position)
{
    const gw_shard *shard = upload->shard;
    const gw_uploaded *kept = &upload->chunks[position];
    uint32_t bytes = gw_upload_bytes(&shard->chunks[position]);
    gw_buffer_grant(lane, buffer, position, bytes,
                    &(gw_msg){.type = kept->push ? GW_MSG_CHECK : GW_MSG_GRANT,
                              .grant = {.head = {shard->tensor, upload->op},
                                        .chunk = shard->chunks[position].index,
                                        .checksum = kept->push ? checksum_of(kept, bytes) : 0}});
}

/* Deals with the upload's next chunk. Returns false if the lane has to wait. */
static bool grant_one(gw_lane *lane, gw_upload *upload)
{
    const gw_shard *shard = upload->shard;
    while (upload->cursor < shard->chunk_count &&
           upload->chunks[upload->cursor].push == upload->number)
        upload->cursor++;
    if (upload->cursor == shard->chunk_count) {
        gw_list_remove(&upload->entry.link);
        return true;
    }
    if (!shard->chunks[upload->cursor].elements) {
        confirm(upload, upload->cursor);
        return true;
    }
    if (lane->grant_count >= gw_grant_window(lane))
        return false;
    gw_recv_buffer *buffer = gw_pool_take(lane->engine);
    if (buffer)
        grant(lane, upload, buffer, upload->cursor++);
    else
        gw_list_add(&lane->engine->work.awaiting_buffer, &lane->awaiting_buffer);
    return buffer;
}

void gw_uploads_grant(gw_lane *lane)
{
    while (!gw_list_empty(&lane->uploads) &&
           grant_one(lane, GW_OWNER(lane->uploads.next, gw_upload, entry.link)))
        continue;
}

/*
 * The window doubles in each round trip until grants take a few of them to be answered. It then
 * fills the link, and a longer queue would only hold up the pings behind it.
 */
static void adapt_window(gw_lane *lane, const gw_recv_buffer *buffer)
{
    const gw_engine *engine = lane->engine;
    gw_time taken = GW_MAX(*engine->config.now - buffer->granted, (gw_time)1);
    uint32_t window = gw_grant_window(lane), most = engine->config.buffer_count / engine->trainers;
    lane->round_trip = lane->round_trip ? GW_MIN(lane->round_trip, taken) : taken;
    if (taken > ROUND_TRIPS_ALLOWED * lane->round_trip + QUEUEING_ALLOWED)
        lane->window = window - (window > engine->pool.window);
    else if (2 * lane->grant_count >= window)
        lane->window = window + (window < most);
}

/* The push that the buffer was granted to, unless that has ended since. */
static gw_upload *awaiting(const gw_lane *lane, const gw_recv_buffer *buffer)
{
    const gw_shard *shard = gw_shard_find(lane->engine, buffer->tensor);
    gw_upload *upload = shard && shard->uploads ? &shard->uploads[lane->open.rank] : NULL;
    return upload && upload->state == GW_UPLOAD_PENDING && upload->op == buffer->op &&
                   lane_of(upload) == lane
               ? upload
               : NULL;
}

/* ---- Arrivals ---- */

/* If not, it leaves the index of the first bad element in the upload's `nonfinite_at`. */
static bool all_finite(gw_upload *upload, const gw_chunk *chunk, const void *data)
{
    const gw_shard *shard = upload->shard;
    bool scaled = shard->options.compress;
    size_t count = scaled ? gw_delta_blocks(chunk->elements) : chunk->elements;
    if (shard->options.nonfinite == GW_NONFINITE_PASS || shard->spec.dtype == GW_I64)
        return true;
    gw_dtype dtype = scaled ? GW_F32 : shard->spec.dtype;
    size_t at = gw_find_nonfinite(dtype, dtype, data, count);
    upload->nonfinite_at =
        gw_chunk_first(&shard->layout, chunk->index) + at * (scaled ? GW_DELTA_BLOCK : 1);
    return at == count;
}

/* A buffer that goes to the disk stays taken until it is written, which slows the senders down. */
static void keep(gw_upload *upload, gw_recv_buffer *buffer)
{
    gw_engine *engine = upload->shard->engine;
    gw_uploaded *kept = &upload->chunks[buffer->position];
    gw_uploaded_place(engine, kept, buffer->bytes);
    if (kept->memory.data) {
        gw_copy_around_cache(kept->memory.data, buffer->span.data, buffer->bytes);
        gw_buffer_free(engine, buffer);
    } else {
        gw_buffer_write *write = &engine->rounds->writes[buffer - engine->pool.buffers];
        kept->checksum = gw_chunk_checksum(buffer->span.data, buffer->bytes);
        *write = (gw_buffer_write){{.kind = GW_SPILL_WRITE,
                                    .offset = kept->offset - 1,
                                    .data = buffer->span.data,
                                    .bytes = buffer->bytes},
                                   upload->rank};
        upload->writing++;
        engine->config.host->spill(engine->config.host, &write->job);
    }
    confirm(upload, buffer->position);
}

bool gw_uploads_take(gw_lane *lane, gw_recv_buffer *buffer)
{
    gw_engine *engine = lane->engine;
    gw_upload *upload = awaiting(lane, buffer);
    adapt_window(lane, buffer);
    if (!upload)
        return false;
    gw_buffer_take_back(lane, buffer);
    engine->report.bytes_in += buffer->bytes;
    if (all_finite(upload, &upload->shard->chunks[buffer->position], buffer->span.data)) {
        keep(upload, buffer);
    } else {
        gw_buffer_free(engine, buffer);
        finish(upload, GW_ERR_NONFINITE);
    }
    return true;
}

bool gw_on_keep(gw_lane *lane, const gw_data_body *keep)
{
    gw_engine *engine = lane->engine;
    gw_recv_buffer *buffer =
        keep->buffer < engine->config.buffer_count ? &engine->pool.buffers[keep->buffer] : NULL;
    if (!buffer || buffer->lane != lane)
        return false;
    gw_upload *upload = awaiting(lane, buffer);
    if (upload && !upload->chunks[buffer->position].push)
        return false;
    adapt_window(lane, buffer);
    gw_buffer_take_back(lane, buffer);
    if (upload)
        confirm(upload, buffer->position);
    gw_buffer_free(engine, buffer);
    return true;
}

void gw_uploads_written(gw_engine *engine, gw_spill_job *job, const gw_error *outcome)
{
    const gw_buffer_write *write = GW_OWNER(job, gw_buffer_write, job);
    gw_recv_buffer *buffer = &engine->pool.buffers[write - engine->rounds->writes];
    gw_shard *shard = gw_shard_find(engine, buffer->tensor);
    gw_upload *upload = shard && shard->uploads ? &shard->uploads[write->rank] : NULL;
    gw_buffer_free(engine, buffer);
    if (!upload || !upload->writing)
        return;
    upload->writing--;
    if (outcome->status) {
        engine->rounds->trouble = *outcome;
        upload->chunks[buffer->position].push = 0;
    }
    if (outcome->status && upload->state == GW_UPLOAD_PENDING)
        finish(upload, GW_ERR_STORAGE);
    finish_if_whole(upload);
}
