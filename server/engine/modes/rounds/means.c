#include "server/engine/modes/rounds/means.h"

#include <math.h>

#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"
#include "server/engine/data/staged.h"
#include "server/engine/data/update.h"
#include "server/engine/modes/rounds/round.h"
#include "server/engine/replication/changes.h"

static void *scratch(const gw_engine *engine, size_t index)
{
    return engine->rounds->buffers +
           (GW_READ_AHEAD + index) * engine->config.settings->job.chunk_size;
}

/* ---- Integers ---- */

/* Sums each site's distance from the first site's value, so a value that all share stays exact. */
static void add_integers(const gw_chunk *chunk, uint32_t site, const int64_t *values)
{
    const gw_engine *engine = chunk->shard->engine;
    int64_t *first = scratch(engine, 0);
    long double *sums = scratch(engine, 1), weight = engine->rounds->sites[site].weight;
    for (uint32_t i = 0; i < chunk->elements; i++) {
        first[i] = site ? first[i] : values[i];
        sums[i] = site ? sums[i] + weight * ((long double)values[i] - (long double)first[i]) : 0;
    }
}

static void apply_integers(gw_chunk *chunk)
{
    const gw_engine *engine = chunk->shard->engine;
    int64_t *first = scratch(engine, 0);
    const long double *sums = scratch(engine, 1);
    for (uint32_t i = 0; i < chunk->elements; i++) {
        int64_t even = first[i] & ~INT64_C(1); /* so that ties go to the even number */
        long double rest = (long double)(first[i] - even) + sums[i] / engine->rounds->weight;
        long double mean = (long double)even + rintl(rest);
        first[i] = (int64_t)fminl(fmaxl(mean, (long double)INT64_MIN), (long double)INT64_MAX);
    }
    gw_chunk_write(chunk, &(gw_write){.plane = GW_PLANE_VALUES}, first);
    gw_replica_written(chunk, NULL);
    chunk->updates++;
}

/* ---- Floats ---- */

static void accumulate(const gw_chunk *chunk, bool first, gw_dtype dtype, const void *data,
                       double weight)
{
    float *partial = chunk->partial->span.data;
    gw_sum sum = {.count = chunk->elements,
                  .dtype = dtype,
                  .partial = first ? NULL : partial,
                  .summands = &(gw_summand){data, (float)weight},
                  .summand_count = 1};
    chunk->shard->engine->config.kernels->accumulate(&sum, partial);
}

/*
 * A site's gradient is the values that it was given less those that it sent. The difference is
 * taken before weighting, so that a site that changed nothing adds exactly zero.
 */
static void add_gradient(const gw_chunk *chunk, bool first, const void *values, double weight)
{
    const gw_engine *engine = chunk->shard->engine;
    gw_summand summands[] = {{chunk->planes[GW_PLANE_VALUES]->span.data, 1}, {values, -1}};
    gw_sum difference = {.count = chunk->elements,
                         .dtype = chunk->shard->spec.dtype,
                         .summands = summands,
                         .summand_count = GW_LENGTH(summands)};
    engine->config.kernels->accumulate(&difference, scratch(engine, 0));
    accumulate(chunk, first, GW_F32, scratch(engine, 0), weight);
}

static void add_floats(gw_chunk *chunk, uint32_t site, const void *upload)
{
    const gw_shard *shard = chunk->shard;
    const gw_rounds *rounds = shard->engine->rounds;
    double weight = rounds->sites[site].weight;
    bool averages = shard->options.rule == GW_RULE_AVERAGE;
    chunk->weight = rounds->weight;
    if (!shard->options.compress && averages) {
        accumulate(chunk, !site, shard->spec.dtype, upload, weight);
        return;
    }
    if (!shard->options.compress) {
        add_gradient(chunk, !site, upload, weight);
        return;
    }
    float *delta = scratch(shard->engine, 0);
    gw_delta_decode(upload, chunk->elements, delta);
    accumulate(chunk, !site, GW_F32, delta, averages ? weight / rounds->weight : -weight);
    if (averages && site + 1 == rounds->site_count) {
        accumulate(chunk, false, shard->spec.dtype, chunk->planes[GW_PLANE_VALUES]->span.data, 1);
        chunk->weight = 1;
    }
}

void gw_mean_add(gw_chunk *chunk, uint32_t site, const void *upload)
{
    if (chunk->shard->spec.dtype == GW_I64) {
        add_integers(chunk, site, upload);
        return;
    }
    if (!chunk->partial)
        chunk->partial = gw_chunk_block(chunk, chunk->elements * (uint32_t)sizeof(float), false);
    if (chunk->partial)
        add_floats(chunk, site, upload);
}

bool gw_mean_apply(gw_chunk *chunk)
{
    gw_engine *engine = chunk->shard->engine;
    const gw_block *values = chunk->planes[GW_PLANE_VALUES];
    if (chunk->shard->spec.dtype != GW_I64 || !chunk->elements)
        return gw_chunk_apply(chunk, false, 1);
    if (!gw_store_has_room(&engine->store, values->holds ? values->bytes : 0))
        return false;
    apply_integers(chunk);
    return true;
}
