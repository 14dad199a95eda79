/*
 * A feed takes changes and copies from this engine to one that follows it. The follower dials, and
 * reads from published blocks as a trainer does, so every transport serves.
 */
#include "server/engine/state.h"

#include <stdlib.h>

typedef struct receipt {
    bool due;
    gw_copy *copy; /* NULL once its tensor is dropped */
    uint64_t version;
} receipt;

/* A block that is being read, and that is the feed's to free if `own`. */
typedef struct reading {
    gw_block *block;
    bool own;
} reading;

struct gw_feed {
    gw_engine *engine;
    gw_link busy, full;
    uint32_t follower;
    gw_conn *conn;
    bool ready;       /* the follower has said what it has */
    bool promised;    /* the coordinator may take it to have caught up */
    uint64_t lagging; /* copies that are not level */
    gw_link urgent, background;
    receipt receipts[GW_FEED_WINDOW];
    uint32_t receipts_due;
    reading readings[GW_FEED_WINDOW];

    /* The shipment that is being cut into pieces. */
    gw_buf blocks; /* held */
    gw_block *own_head;
    gw_piece next;
};

static void wake(gw_feed *feed)
{
    gw_list_add(&feed->engine->busy_feeds, &feed->busy);
}

/* ---- Copies ---- */

static void set_level(gw_copy *copy, bool level)
{
    uint64_t change = (uint64_t)copy->level - (uint64_t)level;
    GW_ASSERT(copy->level || copy->feed->lagging > 0);
    copy->feed->lagging += change;
    copy->feed->engine->unconfirmed += copy->trusted ? change : 0;
    copy->level = level;
    wake(copy->feed);
}

void gw_copy_review(gw_copy *copy)
{
    const gw_chunk *chunk = copy->chunk;
    gw_feed *feed = copy->feed;
    bool ahead = chunk->proposal.version && copy->has == chunk->proposal.version;
    gw_list_remove(&copy->link);
    if (copy->moving)
        return;
    if (!copy->level && (feed->ready || copy->attached) && (ahead || copy->has == chunk->version)) {
        copy->attached = true;
        set_level(copy, true);
    }
    if (!feed->ready || ahead || (copy->has == chunk->version && !chunk->proposal.version))
        return;
    gw_list_add(copy->attached ? &feed->urgent : &feed->background, &copy->link);
    wake(feed);
}

void gw_copy_enlist(gw_copy *copy)
{
    copy->attached = copy->trusted || copy->feed->promised;
    copy->level = true;
    set_level(copy, false);
    gw_copy_review(copy);
}

void gw_copy_discharge(gw_copy *copy)
{
    gw_list_remove(&copy->link);
    set_level(copy, true);
    for (receipt *r = copy->feed->receipts; r < copy->feed->receipts + GW_FEED_WINDOW; r++)
        r->copy = r->copy == copy ? NULL : r->copy;
}

static gw_copy *copy_in(const gw_chunk *chunk, const gw_feed *feed)
{
    for (size_t i = 0; chunk && chunk->copies && i < GW_MAX_FOLLOWERS; i++)
        if (chunk->copies[i].feed == feed)
            return &chunk->copies[i];
    return NULL;
}

static void each_copy(gw_feed *feed, void (*visit)(gw_copy *copy))
{
    GW_LIST_EACH (shard, &feed->engine->shards, gw_shard, in_engine) {
        for (uint32_t i = 0; i < shard->chunk_count; i++) {
            gw_copy *copy = copy_in(&shard->chunks[i], feed);
            if (copy)
                visit(copy);
        }
    }
}

static void move_on(gw_copy *copy)
{
    gw_copy_review(copy);
    if (copy->chunk->news.version && gw_chunk_safe(copy->chunk))
        gw_chunk_forget(copy->chunk, &copy->chunk->news);
    gw_chunk_retry(copy->chunk);
}

/* A follower that has yet to catch up holds nothing back while it is away. */
static void cut_off(gw_copy *copy)
{
    copy->has = copy->moving ? 0 : copy->has;
    copy->moving = false;
    if (!copy->trusted && !copy->feed->promised) {
        copy->attached = false;
        set_level(copy, false);
    }
    move_on(copy);
}

/* ---- Sending ---- */

static gw_block **shipped(const gw_feed *feed)
{
    return (gw_block **)(void *)feed->blocks.data;
}

static void end_shipment(gw_feed *feed)
{
    for (size_t i = 0; i < feed->blocks.size / sizeof(gw_block *); i++)
        gw_block_release(&feed->engine->store, &shipped(feed)[i]);
    gw_block_retire(&feed->engine->store, feed->own_head);
    feed->own_head = NULL;
    feed->blocks.size = 0;
}

static uint32_t piece_bytes(const gw_engine *engine)
{
    return (uint32_t)GW_MAX(engine->config.settings->chunk_size, (uint64_t)GW_INLINE_BYTES);
}

static void list_copy(gw_feed *feed, gw_chunk *chunk)
{
    gw_engine *engine = feed->engine;
    gw_codec head = gw_writer(&engine->draft);
    engine->draft.size = 0;
    gw_version_head about = gw_version_head_of(chunk, 0, chunk->version);
    gw_code_version_head(&head, &about);
    gw_buf_add(&feed->blocks, &(gw_block *){NULL}, sizeof(gw_block *));
    gw_chunk_pack(chunk, &head, &feed->blocks);
    feed->own_head = gw_engine_take_draft(engine);
    if (feed->blocks.size)
        *shipped(feed) = feed->own_head;
}

static void start_shipment(gw_feed *feed, gw_copy *copy)
{
    gw_chunk *chunk = copy->chunk;
    bool has_news = chunk->news.version && copy->has == chunk->news.base;
    const gw_proposal *change = copy->has == chunk->version ? &chunk->proposal
                                : has_news                  ? &chunk->news
                                                            : NULL;
    if (change)
        gw_buf_add(&feed->blocks, change->blocks, (change->blocks[1] ? 2 : 1) * sizeof(gw_block *));
    else
        list_copy(feed, chunk);
    feed->next = (gw_piece){.blocks = (uint32_t)(feed->blocks.size / sizeof(gw_block *))};
    for (uint32_t i = 0; i < feed->next.blocks; i++) {
        const gw_block *block = gw_block_hold(shipped(feed)[i]);
        feed->next.pieces +=
            1 + (block && block->bytes ? block->bytes - 1 : 0) / piece_bytes(feed->engine);
    }
    if (feed->blocks.failed)
        gw_engine_out_of_memory(feed->engine);
    while (feed->receipts[feed->next.slot].due)
        feed->next.slot++;
    feed->receipts[feed->next.slot] =
        (receipt){true, copy, change ? change->version : chunk->version};
    feed->receipts_due++;
    copy->moving = copy->attached = true;
}

/* What is not in published memory goes through a block that is. */
static bool send_piece(gw_feed *feed, reading *r)
{
    gw_engine *engine = feed->engine;
    gw_piece *next = &feed->next;
    gw_block *block = shipped(feed)[next->block];
    uint32_t bytes = GW_MIN(block->bytes - next->offset, piece_bytes(engine));
    gw_span span = {(char *)block->span.data + next->offset, block->span.region};
    next->bytes = block->bytes;
    next->published = block->published;
    *r = (reading){block->published ? block : gw_engine_block(engine, bytes, true),
                   !block->published};
    if (!gw_block_hold(r->block))
        return false;
    if (r->own) {
        memcpy(r->block->span.data, span.data, bytes);
        span = r->block->span;
    }
    feed->conn->ops->send(feed->conn,
                          &(gw_msg){.type = GW_MSG_PIECE, .payload = bytes, .piece = *next},
                          &(gw_payload){.span = span, .cookie = r});
    engine->report.bytes_copied += bytes;
    next->offset += bytes;
    if (next->offset == block->bytes) {
        next->offset = 0;
        if (++next->block == next->blocks)
            end_shipment(feed);
    }
    return true;
}

static void end_reading(gw_feed *feed, reading *r)
{
    gw_block_retire(&feed->engine->store, r->own ? r->block : NULL);
    gw_block_release(&feed->engine->store, &r->block);
}

/* Most of the window is kept for what steps are waiting for. */
static bool has_shipment(gw_feed *feed)
{
    gw_link *link = NULL;
    if (!feed->blocks.size && feed->receipts_due < GW_FEED_WINDOW)
        link = gw_list_pop(&feed->urgent);
    if (!feed->blocks.size && !link && feed->receipts_due < GW_FEED_WINDOW / 4)
        link = gw_list_pop(&feed->background);
    if (link)
        start_shipment(feed, GW_OWNER(link, gw_copy, link));
    return feed->blocks.size && !feed->engine->broken;
}

static void promise(gw_feed *feed)
{
    gw_engine *engine = feed->engine;
    feed->promised = true;
    gw_engine_tell(engine,
                   &(gw_msg){.type = GW_MSG_SYNCED,
                             .move = {engine->view.epoch, engine->number, feed->follower, ""}});
}

bool gw_feeds_work(gw_engine *engine)
{
    gw_link *link = gw_list_pop(&engine->busy_feeds);
    if (!link)
        return false;
    gw_feed *feed = GW_OWNER(link, gw_feed, busy);
    for (reading *r = feed->readings; feed->ready && r < feed->readings + GW_FEED_WINDOW; r++)
        if (!r->block && (!has_shipment(feed) || !send_piece(feed, r)))
            break;
    if (gw_list_empty(&feed->urgent))
        gw_list_remove(&feed->full);
    else
        gw_list_add(&engine->full_feeds, &feed->full);
    if (feed->ready && !feed->lagging && !feed->promised)
        promise(feed);
    gw_hold_review(engine);
    return true;
}

/* ---- The connection ---- */

static void hang_up(gw_feed *feed)
{
    gw_conn_close(&feed->conn);
    end_shipment(feed);
    for (reading *r = feed->readings; r < feed->readings + GW_FEED_WINDOW; r++)
        end_reading(feed, r);
    memset(feed->receipts, 0, sizeof feed->receipts);
    feed->receipts_due = 0;
    feed->ready = false;
    gw_list_remove(&feed->full);
}

static void lose_connection(gw_feed *feed)
{
    hang_up(feed);
    each_copy(feed, cut_off);
}

static bool on_have(gw_feed *feed, gw_bytes list)
{
    gw_codec codec = gw_reader(list);
    if (feed->ready)
        return false;
    while (gw_codec_more(&codec)) {
        gw_version_head head;
        gw_code_version_head(&codec, &head);
        gw_copy *copy =
            copy_in(gw_shard_chunk(gw_shard_meant(feed->engine, &head, false), head.index), feed);
        if (copy && !codec.failed)
            copy->has = head.version;
    }
    feed->ready = !list.size;
    if (feed->ready)
        each_copy(feed, move_on);
    wake(feed);
    return !codec.failed;
}

static bool on_got(gw_feed *feed, uint32_t slot)
{
    if (slot >= GW_FEED_WINDOW || !feed->receipts[slot].due)
        return false;
    receipt got = feed->receipts[slot];
    feed->receipts[slot].due = false;
    feed->receipts_due--;
    wake(feed);
    if (got.copy) {
        got.copy->moving = false;
        got.copy->has = got.version;
        move_on(got.copy);
    }
    return true;
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_feed *feed = owner;
    if (feed->engine->broken)
        return;
    if (msg->type == GW_MSG_PING)
        gw_conn_send(feed->conn, &(gw_msg){.type = GW_MSG_PONG});
    else if (msg->type == GW_MSG_HAVE  ? !on_have(feed, msg->view)
             : msg->type == GW_MSG_GOT ? !on_got(feed, msg->piece.slot)
                                       : true)
        lose_connection(feed);
    gw_engine_settle(feed->engine);
}

static void on_sent(void *owner, void *cookie)
{
    gw_feed *feed = owner;
    end_reading(feed, cookie);
    wake(feed);
    gw_engine_settle(feed->engine);
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_feed *feed = owner;
    gw_log(feed->engine->config.log, GW_LOG_DEBUG, "the feed to engine %u closed: %s",
           feed->follower, why->text);
    feed->conn = NULL;
    lose_connection(feed);
    gw_engine_settle(feed->engine);
}

void gw_feed_adopt(gw_engine *engine, uint32_t follower, gw_conn *conn)
{
    static const gw_conn_events events = {
        .message = on_message, .sent = on_sent, .closed = on_closed};
    gw_feed *feed = follower < engine->feed_count ? engine->feeds[follower] : NULL;
    if (!feed) {
        gw_conn_close(&conn);
        return;
    }
    lose_connection(feed);
    feed->conn = conn;
    gw_conn_adopt(conn, &events, feed);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_OPENED});
}

/* ---- An epoch's feeds ---- */

static bool add_feed(gw_engine *engine, uint32_t follower)
{
    gw_feed *feed = engine->feeds[follower] = calloc(1, sizeof *feed);
    if (!feed)
        return false;
    feed->engine = engine;
    feed->follower = follower;
    gw_list_init(&feed->urgent);
    gw_list_init(&feed->background);
    return true;
}

bool gw_feeds_open(gw_engine *engine)
{
    const gw_view *view = &engine->view;
    engine->feeds = calloc(view->engine_count, sizeof(gw_feed *));
    engine->feed_count = engine->feeds ? view->engine_count : 0;
    for (uint32_t partition = 0; engine->feeds && partition < GW_PARTITIONS; partition++) {
        const gw_view_follower *f = view->followers[partition];
        for (size_t i = 0; i < GW_MAX_FOLLOWERS && f[i].roles; i++)
            if (view->owners[partition] == engine->number && !engine->feeds[f[i].engine] &&
                !add_feed(engine, f[i].engine))
                return false;
    }
    return engine->feeds;
}

/* Every chunk must have been discharged. */
void gw_feeds_close(gw_engine *engine)
{
    for (uint32_t i = 0; i < engine->feed_count; i++) {
        gw_feed *feed = engine->feeds[i];
        if (!feed)
            continue;
        hang_up(feed);
        gw_list_remove(&feed->busy);
        gw_buf_free(&feed->blocks);
        free(feed);
    }
    free(engine->feeds);
    engine->feeds = NULL;
    engine->feed_count = 0;
}
