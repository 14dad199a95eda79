#include "server/engine/modes/rounds/rounds.h"

#include <inttypes.h>

#include "server/engine/core/context.h"
#include "server/engine/core/lane.h"
#include "server/engine/data/update.h"
#include "server/engine/modes/rounds/means.h"
#include "server/engine/modes/rounds/round.h"
#include "server/engine/modes/rounds/uploads.h"

enum { CHUNKS_BEFORE_YIELDING = 8 };

/* ---- Places ---- */

/* Stored arrays have no part in a round, and may come and go during one. */
static gw_place start_of(gw_engine *engine, gw_link *shard)
{
    while (shard != &engine->shards && GW_OWNER(shard, gw_shard, in_engine)->spec.stored)
        shard = shard->next;
    return (gw_place){.shard =
                          shard == &engine->shards ? NULL : GW_OWNER(shard, gw_shard, in_engine)};
}

static void next_chunk(gw_place *place)
{
    place->site = 0;
    if (++place->position == place->shard->chunk_count)
        *place = start_of(place->shard->engine, place->shard->in_engine.next);
}

/*
 * How many sites' chunks are summed at this place. A restored tensor that no site has declared is
 * not part of the model, and stays as it is.
 */
static uint32_t sites_at(const gw_place *place)
{
    const gw_shard *shard = place->shard;
    return shard->uploads && shard->chunks[place->position].elements
               ? shard->engine->rounds->site_count
               : 0;
}

static uint32_t rank_at(const gw_place *place)
{
    return place->shard->engine->rounds->sites[place->site].rank;
}

static void give_up(const gw_place *place, const char *why)
{
    gw_error err;
    gw_error_set(&err, GW_ERR_STORAGE, "what rank %u uploaded for round %" PRIu64 " %s",
                 rank_at(place), place->shard->step, why);
    gw_engine_break(place->shard->engine, place->shard, &err);
}

/* NULL means that the chunk is missing, and that the engine broke. */
static const gw_uploaded *uploaded_at(const gw_place *place)
{
    const gw_uploaded *chunks = place->shard->uploads[rank_at(place)].chunks;
    if (chunks && chunks[place->position].push)
        return &chunks[place->position];
    give_up(place, "lacks a chunk");
    return NULL;
}

/* ---- Reading and summing ---- */

static void read_ahead(gw_engine *engine)
{
    gw_rounds *rounds = engine->rounds;
    gw_place *place = &rounds->read;
    while (place->shard && rounds->reads_begun - rounds->reads_used < GW_READ_AHEAD) {
        if (place->site == sites_at(place)) {
            next_chunk(place);
            continue;
        }
        const gw_uploaded *kept = uploaded_at(place);
        if (!kept)
            return;
        place->site++;
        if (kept->memory.data)
            continue;
        size_t index = rounds->reads_begun++ % GW_READ_AHEAD;
        rounds->reads[index] = (gw_chunk_read){
            .job = {.kind = GW_SPILL_READ,
                    .offset = kept->offset - 1,
                    .data = rounds->buffers + index * engine->config.settings->job.chunk_size,
                    .bytes = gw_upload_bytes(&place->shard->chunks[place->position])}};
        engine->config.host->spill(engine->config.host, &rounds->reads[index].job);
    }
}

/* The next chunk to sum, or NULL while it is being read from the disk. */
static const void *take_upload(gw_rounds *rounds)
{
    const gw_uploaded *kept = uploaded_at(&rounds->summed);
    const gw_chunk_read *read = &rounds->reads[rounds->reads_used % GW_READ_AHEAD];
    if (!kept || kept->memory.data)
        return kept ? kept->memory.data : NULL;
    if (!read->done)
        return NULL;
    rounds->reads_used++;
    if (gw_chunk_checksum(read->job.data, read->job.bytes) == kept->checksum)
        return read->job.data;
    give_up(&rounds->summed, "has changed on the disk; check that of staging_dir");
    return NULL;
}

static void close_chunk(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    gw_chunk_clear(chunk);
    gw_uploads_release(chunk);
    chunk->step++;
    engine->report.updates++;
    gw_readers_wake(shard);
    if (chunk + 1 < shard->chunks + shard->chunk_count)
        return;
    shard->step++;
    shard->applied = shard->uploads ? shard->options.hyper : shard->applied;
    engine->report.top_step = shard->step;
}

static void finish_round(gw_engine *engine)
{
    gw_rounds *rounds = engine->rounds;
    if (rounds->on_disk && !rounds->is_clearing) {
        rounds->is_clearing = true;
        rounds->clearing = (gw_spill_job){.kind = GW_SPILL_CLEAR};
        engine->config.host->spill(engine->config.host, &rounds->clearing);
    }
    rounds->on_disk = 0;
    rounds->applying = false;
    gw_engine_tell(engine, &(gw_msg){.type = GW_MSG_APPLIED, .round.number = rounds->open});
    gw_uploads_review(engine);
}

static void count_work(gw_engine *engine, const gw_chunk *chunk)
{
    engine->work.swept += chunk->elements;
    engine->work.yielded =
        engine->work.swept >=
        CHUNKS_BEFORE_YIELDING * (uint64_t)gw_chunk_elements(engine->config.settings);
    if (engine->work.yielded)
        engine->config.host->resume_soon(engine->config.host);
}

bool gw_rounds_work(gw_engine *engine)
{
    gw_rounds *rounds = engine->rounds;
    if (!rounds || !rounds->applying || engine->work.yielded)
        return false;
    gw_place *place = &rounds->summed;
    if (!place->shard) {
        finish_round(engine);
        return true;
    }
    read_ahead(engine);
    gw_chunk *chunk = &place->shard->chunks[place->position];
    if (place->site < sites_at(place)) {
        const void *upload = take_upload(rounds);
        if (!upload)
            return false;
        gw_mean_add(chunk, place->site++, upload);
        count_work(engine, chunk);
        return true;
    }
    if ((place->site || !chunk->elements) && !gw_mean_apply(chunk))
        return false;
    close_chunk(chunk);
    next_chunk(place);
    return true;
}

/* ---- Events ---- */

static bool read_sites(gw_engine *engine, gw_bytes list)
{
    gw_rounds *rounds = engine->rounds;
    gw_codec codec = gw_reader(list);
    rounds->site_count = 0;
    rounds->weight = 0;
    while (gw_codec_more(&codec)) {
        gw_counted site;
        gw_code_counted(&codec, &site);
        if (site.rank >= engine->trainers || rounds->site_count == engine->trainers)
            return false;
        if (site.weight > 0)
            rounds->sites[rounds->site_count++] = site;
        rounds->weight += site.weight;
    }
    return !codec.failed;
}

void gw_on_round(gw_engine *engine, const gw_round_body *body)
{
    gw_rounds *rounds = engine->rounds;
    if (!rounds || rounds->applying || (rounds->known && body->number != rounds->open + 1) ||
        !read_sites(engine, body->list)) {
        gw_engine_break(engine, NULL,
                        &(gw_error){.status = GW_ERR_TRANSPORT,
                                    .text = "the coordinator closed a round out of turn"});
        return;
    }
    rounds->applying = rounds->known;
    rounds->known = true;
    rounds->open = body->number;
    rounds->summed = rounds->read = start_of(engine, engine->shards.next);
    gw_uploads_review(engine);
}

void gw_rounds_spilled(gw_engine *engine, gw_spill_job *job, const gw_error *outcome)
{
    if (job->kind == GW_SPILL_WRITE)
        gw_uploads_written(engine, job, outcome);
    else if (job->kind == GW_SPILL_CLEAR)
        engine->rounds->is_clearing = false;
    else if (outcome->status)
        gw_engine_break(engine, NULL, outcome);
    else
        GW_OWNER(job, gw_chunk_read, job)->done = true;
}
