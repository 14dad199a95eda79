/*
 * What trainers may do to a chunk while its step is staged: read the mean, replace it, and write
 * the chunk's planes.
 *
 * A plane that is written keeps its former block until the step closes. A lower rank's write starts
 * over from that block, so the outcome does not depend on the order of arrival. A checkpoint saves
 * that block too, since it lies before the step.
 */
#include "server/engine/state.h"

#include <math.h>
#include <string.h>

#include "server/engine/overflow.h"

bool gw_step_is_staged(const gw_shard *shard, uint64_t step)
{
    const gw_phases *phases = &shard->phases;
    return shard->step == step && phases->wanted && !phases->resolved && !shard->closed_count &&
           phases->sealed_count == shard->chunk_count;
}

/* ---- The mean ---- */

/* The division is the one that an update makes, with the same bits on every processor. */
void gw_staged_read_mean(const gw_chunk *chunk, gw_block *out)
{
    static const gw_options average = {.rule = GW_RULE_AVERAGE};
    const gw_shard *shard = chunk->shard;
    if (!chunk->partial) {
        memset(out->span.data, 0, out->bytes);
        return;
    }
    shard->engine->config.kernels->update(&(gw_sum){.count = chunk->elements,
                                                    .dtype = shard->spec.dtype,
                                                    .partial = chunk->partial->span.data},
                                          &(gw_update){.options = &average,
                                                       .weight = (float)chunk->weight,
                                                       .out[GW_PLANE_VALUES] = out->span.data});
}

void gw_staged_measure(gw_chunk *chunk)
{
    const gw_kernels *kernels = chunk->shard->engine->config.kernels;
    chunk->square = !chunk->partial ? 0
                                    : kernels->squares(chunk->partial->span.data, chunk->elements) /
                                          (chunk->weight * chunk->weight);
    if (chunk->staged.spoiled)
        chunk->square = INFINITY;
}

static void replace_mean(gw_chunk *chunk, uint64_t number, const void *data)
{
    gw_shard *shard = chunk->shard;
    if (chunk->elements && (!chunk->partial || chunk->partial->holds)) {
        gw_block_retire(&shard->engine->store, chunk->partial);
        chunk->partial =
            gw_chunk_block(chunk, chunk->elements * (uint32_t)sizeof(float), chunk->copies != NULL);
    }
    if (chunk->partial)
        shard->engine->config.kernels->widen(shard->spec.dtype, data, chunk->partial->span.data,
                                             chunk->elements);
    if (!chunk->staged.replaced)
        chunk->staged.square = chunk->square;
    chunk->weight = 1;
    chunk->staged.replaced = number;
    chunk->staged.spoiled = false;
    gw_staged_measure(chunk);
    gw_chunk_mean_replaced(chunk);
}

void gw_staged_spoil(gw_shard *shard, uint64_t number)
{
    if (!number || shard->phases.resolved)
        return;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        if (!chunk->sealed || chunk->staged.replaced != number || chunk->staged.spoiled)
            continue;
        chunk->staged.spoiled = true;
        gw_staged_measure(chunk);
        gw_chunk_mean_replaced(chunk);
    }
}

/* Chunks that have closed the step, as some may have before a new epoch, have no more say. */
bool gw_staged_may_apply(const gw_shard *shard, bool only_if_replaced)
{
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        if (chunk->step == shard->step &&
            (!isfinite(chunk->square) || (only_if_replaced && !chunk->staged.replaced)))
            return false;
    return true;
}

void gw_staged_tell_squares(gw_lane *lane, const gw_shard *shard, uint64_t op)
{
    gw_squares squares = {0};
    for (uint32_t i = 0; i < shard->chunk_count; i++)
        gw_squares_add(&squares, shard->chunks[i].square);
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_STAGED,
                                       .transfer = {.tensor = shard->tensor,
                                                    .op = op,
                                                    .data = {&squares, sizeof squares}}});
}

/* ---- Planes ---- */

/* The values and their master copy always change together, and so count as one plane. */
static uint32_t leader_of(uint32_t plane)
{
    return plane == GW_PLANE_MASTER ? GW_PLANE_VALUES : plane;
}

bool gw_staged_wants(const gw_chunk *chunk, const gw_write *write)
{
    if (write->plane == GW_PLANE_MEAN)
        return chunk->staged.replaced < write->number;
    uint32_t last = chunk->staged.writers[leader_of(write->plane)];
    return !last || write->writer <= last;
}

/* Makes the plane a fresh copy of what it was before the step. False if the engine broke. */
static bool start_over(gw_chunk *chunk, gw_plane plane)
{
    gw_staged_changes *staged = &chunk->staged;
    uint32_t bit = 1U << plane;
    const gw_block *former = gw_chunk_former(chunk, plane);
    gw_block *copy = gw_chunk_block(chunk, former->bytes, former->published);
    if (!copy)
        return false;
    memcpy(copy->span.data, former->span.data, copy->bytes);
    if (chunk->former[plane]) {
        gw_block_retire(&chunk->shard->engine->store, chunk->planes[plane]);
        gw_chunk_set_overflow(chunk, (chunk->overflow & ~bit) | (staged->overflow & bit));
    } else {
        chunk->former[plane] = chunk->planes[plane];
        staged->overflow = (staged->overflow & ~bit) | (chunk->overflow & bit);
    }
    chunk->planes[plane] = copy;
    return true;
}

static bool begin_staged_write(gw_chunk *chunk, const gw_write *write)
{
    gw_staged_changes *staged = &chunk->staged;
    uint32_t leader = leader_of(write->plane);
    if (!staged->written)
        staged->updates = chunk->updates;
    staged->written = true;
    if (staged->writers[leader] == write->writer)
        return true;
    staged->writers[leader] = write->writer;
    for (gw_plane plane = 0; chunk->has_values && plane < GW_PLANE_COUNT; plane++)
        if (chunk->planes[plane] && leader_of(plane) == leader && !start_over(chunk, plane))
            return false;
    return true;
}

static void forget_former(gw_chunk *chunk, gw_plane plane)
{
    gw_block_retire(&chunk->shard->engine->store, chunk->former[plane]);
    chunk->former[plane] = NULL;
}

/* A write from outside the step belongs in a checkpoint, whatever the step has written. */
static void begin_plain_write(gw_chunk *chunk, const gw_write *write)
{
    if (write->plane == GW_PLANE_UPDATES)
        chunk->staged.updates = write->number;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (leader_of(plane) == leader_of(write->plane))
            forget_former(chunk, plane);
}

void gw_chunk_write(gw_chunk *chunk, const gw_write *write, const void *data)
{
    if (write->plane == GW_PLANE_MEAN) {
        replace_mean(chunk, write->number, data);
        return;
    }
    if (!write->writer)
        begin_plain_write(chunk, write);
    else if (!begin_staged_write(chunk, write))
        return;
    if (write->plane == GW_PLANE_UPDATES)
        chunk->updates = write->number;
    else
        gw_chunk_store(chunk, write->plane, data, write->keeps_master);
    gw_chunk_written(chunk, NULL);
}

uint64_t gw_chunk_former_updates(const gw_chunk *chunk)
{
    return chunk->staged.written ? chunk->staged.updates : chunk->updates;
}

uint32_t gw_chunk_former_overflow(const gw_chunk *chunk)
{
    uint32_t kept = 0;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        kept |= chunk->former[plane] ? 1U << plane : 0;
    return (chunk->overflow & ~kept) | (chunk->staged.overflow & kept);
}

void gw_staged_clear(gw_chunk *chunk)
{
    if (!chunk->sealed)
        return;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        forget_former(chunk, plane);
    chunk->staged = (gw_staged_changes){0};
}
