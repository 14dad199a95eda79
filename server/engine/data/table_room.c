#include "server/engine/data/table_room.h"

#include <inttypes.h>

#include "server/engine/core/memory.h"
#include "server/engine/data/table.h"

/* This shard's part of the table's max_memory, which is divided equally among the buckets. */
static uint64_t share_of(const gw_shard *shard)
{
    uint64_t limit = shard->options.sparse.max_memory;
    return limit ? limit * shard->chunk_count / GW_BUCKETS : UINT64_MAX;
}

static uint64_t own_room(const gw_shard *shard)
{
    uint64_t share = share_of(shard);
    return share - GW_MIN(share, gw_buckets_cost(&shard->table->buckets));
}

static uint64_t room_now(gw_shard *shard, uint64_t wanted)
{
    gw_shard_table *table = shard->table;
    uint64_t own = own_room(shard), rows = table->buckets.counts[GW_SET_ROWS];
    gw_error why;
    uint64_t room = gw_engine_room(shard->engine, GW_MIN(own, wanted), &why);
    if (room < GW_MIN(own, wanted))
        gw_error_set(&table->trouble, GW_ERR_LIMIT,
                     "it is full, with %" PRIu64 " rows on one engine: %s", rows, why.text);
    return GW_MIN(own, room);
}

static void explain_limit(const gw_shard *shard)
{
    const gw_buckets *all = &shard->table->buckets;
    gw_error *trouble = &shard->table->trouble;
    gw_error_set(trouble, GW_ERR_LIMIT,
                 "it is full: one engine's part of max_memory=%s is %s, and holds %" PRIu64
                 " rows of %" PRIu64 " bytes",
                 gw_size_text(shard->options.sparse.max_memory).text,
                 gw_size_text(share_of(shard)).text, all->counts[GW_SET_ROWS],
                 gw_record_cost(all, GW_SET_ROWS));
    if (all->counts[GW_SET_CANDIDATES])
        gw_append(trouble->text, sizeof trouble->text, " and %" PRIu64 " ids that await admission",
                  all->counts[GW_SET_CANDIDATES]);
    gw_append(trouble->text, sizeof trouble->text,
              "; raise max_memory, or keep fewer rows with admit_after or expire_after");
}

/* Frees expired rows. That reads every record, so a full table does not do it in every step. */
static bool reclaim(gw_shard *shard)
{
    gw_shard_table *table = shard->table;
    uint32_t period = table->buckets.format.expire_after;
    if (!period || shard->step < table->reclaim_from)
        return false;
    table->reclaim_from = shard->step + period / 8 + 1;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        gw_bucket_reclaim(chunk->bucket, chunk->step);
    return true;
}

uint64_t gw_table_room(gw_shard *shard, uint64_t wanted)
{
    uint64_t room = room_now(shard, wanted);
    if (room < wanted && reclaim(shard))
        room = room_now(shard, wanted);
    if (room < wanted && room == own_room(shard))
        explain_limit(shard);
    return room;
}

/*
 * Whether rows may be added, and `copied` bytes of held pages copied. That waits while a snapshot
 * has the room, unless the snapshot is itself waiting for this shard.
 */

bool gw_table_may_grow(gw_shard *shard, uint64_t copied)
{
    return shard->snapshot.pending || gw_engine_may_copy(shard->engine, copied);
}

bool gw_chunk_may_write_rows(gw_chunk *chunk)
{
    uint64_t copied = 0;
    for (gw_records *set = chunk->bucket->sets; set < chunk->bucket->sets + GW_SET_COUNT; set++)
        copied += gw_records_held(set) ? (uint64_t)set->room * set->size : 0;
    return gw_table_may_grow(chunk->shard, copied);
}
