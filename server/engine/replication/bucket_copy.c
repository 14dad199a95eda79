#include "server/engine/replication/bucket_copy.h"

#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"
#include "server/store/bucket.h"

static void code_bucket(gw_codec *c, gw_bucket *bucket)
{
    GW_CODE(c, bucket->idle);
    gw_code_bool(c, &bucket->overflowed);
}

void gw_chunk_pack_bucket(gw_chunk *chunk, gw_codec *head, gw_buf *blocks)
{
    gw_bucket_image image;
    if (!gw_bucket_hold(chunk->bucket, chunk->step, &image)) {
        gw_engine_out_of_memory(chunk->shard->engine);
        return;
    }
    code_bucket(head, chunk->bucket);
    for (gw_held_records *set = image.sets; set < image.sets + GW_SET_COUNT; set++) {
        GW_CODE(head, set->count);
        for (size_t i = 0; i < set->page_count; i++)
            GW_CODE(head, set->pages[i].size);
        gw_buf_add(blocks, set->holds, set->page_count * sizeof(gw_block *));
    }
    gw_bucket_release(&chunk->shard->engine->store, &image);
}

/* Each page is freed once it is loaded, so that a bucket is not held twice. */
static bool load(gw_bucket *bucket, gw_codec *head, gw_block **pages, gw_block **end, gw_error *err)
{
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++) {
        uint64_t count;
        GW_CODE(head, count);
        for (uint32_t bytes; bucket->sets[set].count < count; pages++) {
            GW_CODE(head, bytes);
            if (pages == end || bytes > (*pages)->bytes ||
                gw_bucket_load(bucket, set, (gw_bytes){(*pages)->span.data, bytes}, count, 0, err))
                return false;
            gw_block_retire(bucket->all->store, *pages);
            *pages = NULL;
        }
    }
    return !head->failed;
}

bool gw_chunk_unpack_bucket(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count)
{
    gw_error err = {.status = GW_OK, .text = ""};
    gw_bucket_free(chunk->bucket);
    code_bucket(head, chunk->bucket);
    bool loaded = load(chunk->bucket, head, blocks, blocks + count, &err);
    if (err.status)
        gw_engine_break(chunk->shard->engine, chunk->shard, &err);
    return loaded;
}

void gw_chunk_inherit_bucket(gw_chunk *chunk, gw_chunk *from)
{
    gw_bucket *full = from->bucket, *empty = chunk->bucket;
    gw_buckets *old = full->all;
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++) {
        old->counts[set] -= full->sets[set].count;
        empty->all->counts[set] += full->sets[set].count;
    }
    full->all = empty->all;
    empty->all = old;
    chunk->bucket = full;
    from->bucket = empty;
}
