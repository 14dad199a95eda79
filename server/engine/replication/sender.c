#include "server/engine/replication/sender.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/work.h"
#include "server/engine/replication/followers.h"
#include "server/engine/replication/full_copy.h"
#include "server/engine/replication/proposals.h"

/* A block that is being read by the follower. If `own`, it is a copy that the sender must free. */
typedef struct reading {
    gw_block *block;
    bool own;
} reading;

struct gw_sender {
    gw_backlog backlog;
    gw_engine *engine;
    gw_link full;
    uint32_t follower; /* an engine's number */
    gw_conn *conn;
    uint32_t receipts_due;
    reading readings[GW_REPLICATION_WINDOW];

    /* The shipment, a change or a full copy, that is being sent fragment by fragment. */
    gw_buf blocks;      /* of gw_block *, each held */
    gw_block *own_head; /* of a full copy */
    gw_fragment next;
};

static gw_sender *sender_of(gw_backlog *backlog)
{
    return backlog ? GW_OWNER(backlog, gw_sender, backlog) : NULL;
}

gw_engine *gw_sender_engine(const gw_sender *sender)
{
    return sender->engine;
}

/* ---- Followers ---- */

static gw_follower *follower_in(const gw_chunk *chunk, const gw_sender *sender)
{
    for (size_t i = 0; chunk && chunk->replica.followers && i < GW_MAX_FOLLOWERS; i++)
        if (chunk->replica.followers[i].backlog == &sender->backlog)
            return &chunk->replica.followers[i];
    return NULL;
}

static void each_follower(gw_sender *sender, void (*visit)(gw_follower *follower))
{
    GW_LIST_EACH (shard, &sender->engine->shards, gw_shard, in_engine) {
        for (uint32_t i = 0; i < shard->chunk_count; i++) {
            gw_follower *follower = follower_in(&shard->chunks[i], sender);
            if (follower)
                visit(follower);
        }
    }
}

/* Call this when what a follower has is newly known. The chunk's change may then go ahead. */
static void move_on(gw_follower *follower)
{
    gw_follower_review(follower);
    if (follower->chunk->replica.direct.version && gw_replica_safe(follower->chunk))
        gw_proposal_forget(follower->chunk, &follower->chunk->replica.direct);
    gw_chunk_mark_answered(follower->chunk);
}

static void cut_off(gw_follower *follower)
{
    gw_follower_disconnect(follower);
    move_on(follower);
}

/* ---- Sending ---- */

static gw_block **shipped(const gw_sender *sender)
{
    return (gw_block **)(void *)sender->blocks.data;
}

static void end_shipment(gw_sender *sender)
{
    for (size_t i = 0; i < sender->blocks.size / sizeof(gw_block *); i++)
        gw_block_release(&sender->engine->store, &shipped(sender)[i]);
    gw_block_retire(&sender->engine->store, sender->own_head);
    sender->own_head = NULL;
    sender->blocks.size = 0;
}

static uint32_t fragment_bytes(const gw_engine *engine)
{
    return (uint32_t)GW_MAX(engine->config.settings->job.chunk_size, (uint64_t)GW_INLINE_BYTES);
}

static void list_full_copy(gw_sender *sender, gw_chunk *chunk)
{
    gw_engine *engine = sender->engine;
    gw_codec head = gw_draft_begin(chunk, 0, chunk->replica.version);
    gw_buf_add(&sender->blocks, &(gw_block *){NULL}, sizeof(gw_block *));
    gw_full_copy_pack(chunk, &head, &sender->blocks);
    sender->own_head = gw_draft_to_block(engine);
    if (sender->blocks.size)
        *shipped(sender) = sender->own_head;
}

static void start_shipment(gw_sender *sender, gw_follower *follower)
{
    gw_chunk *chunk = follower->chunk;
    bool has_direct = chunk->replica.direct.version && follower->has == chunk->replica.direct.base;
    const gw_proposal *change = follower->has == chunk->replica.version ? &chunk->replica.proposal
                                : has_direct                            ? &chunk->replica.direct
                                                                        : NULL;
    if (change)
        gw_buf_add(&sender->blocks, change->blocks,
                   (change->blocks[1] ? 2 : 1) * sizeof(gw_block *));
    else
        list_full_copy(sender, chunk);
    sender->next = (gw_fragment){.blocks = (uint32_t)(sender->blocks.size / sizeof(gw_block *))};
    for (uint32_t i = 0; i < sender->next.blocks; i++) {
        const gw_block *block = gw_block_hold(shipped(sender)[i]);
        sender->next.fragments +=
            1 + (block && block->bytes ? block->bytes - 1 : 0) / fragment_bytes(sender->engine);
    }
    if (sender->blocks.failed)
        gw_engine_out_of_memory(sender->engine);
    while (sender->backlog.receipts[sender->next.receipt].due)
        sender->next.receipt++;
    sender->backlog.receipts[sender->next.receipt] =
        (gw_receipt){true, follower, change ? change->version : chunk->replica.version};
    sender->receipts_due++;
    follower->in_flight = follower->attached = true;
}

/* A block that is not in published memory is sent through a copy that is. */
static bool send_fragment(gw_sender *sender, reading *r)
{
    gw_engine *engine = sender->engine;
    gw_fragment *next = &sender->next;
    gw_block *block = shipped(sender)[next->block];
    uint32_t bytes = GW_MIN(block->bytes - next->offset, fragment_bytes(engine));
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
    sender->conn->ops->send(sender->conn,
                            &(gw_msg){.type = GW_MSG_FRAGMENT, .payload = bytes, .fragment = *next},
                            &(gw_payload){.span = span, .cookie = r});
    engine->report.bytes_copied += bytes;
    next->offset += bytes;
    if (next->offset == block->bytes) {
        next->offset = 0;
        if (++next->block == next->blocks)
            end_shipment(sender);
    }
    return true;
}

static void end_reading(gw_sender *sender, reading *r)
{
    gw_block_retire(&sender->engine->store, r->own ? r->block : NULL);
    gw_block_release(&sender->engine->store, &r->block);
}

/* Starts the next shipment if none is under way. Most of the window is kept for urgent ones. */
static bool has_shipment(gw_sender *sender)
{
    gw_link *link = NULL;
    if (!sender->blocks.size && sender->receipts_due < GW_REPLICATION_WINDOW)
        link = gw_list_pop(&sender->backlog.urgent);
    if (!sender->blocks.size && !link && sender->receipts_due < GW_REPLICATION_WINDOW / 4)
        link = gw_list_pop(&sender->backlog.background);
    if (link)
        start_shipment(sender, GW_OWNER(link, gw_follower, link));
    return sender->blocks.size && !sender->engine->broken;
}

/* Tells the coordinator that the follower has caught up. From now on every change waits for it. */
static void promise(gw_sender *sender)
{
    gw_engine *engine = sender->engine;
    sender->backlog.promised = true;
    gw_engine_tell(engine,
                   &(gw_msg){.type = GW_MSG_SYNCED,
                             .move = {engine->view.epoch, engine->number, sender->follower, ""}});
}

bool gw_senders_work(gw_engine *engine)
{
    gw_link *link = gw_list_pop(&engine->replication->busy);
    if (!link)
        return false;
    gw_sender *sender = GW_OWNER(link, gw_sender, backlog.busy);
    for (reading *r = sender->readings;
         sender->backlog.ready && r < sender->readings + GW_REPLICATION_WINDOW; r++)
        if (!r->block && (!has_shipment(sender) || !send_fragment(sender, r)))
            break;
    if (gw_list_empty(&sender->backlog.urgent))
        gw_list_remove(&sender->full);
    else
        gw_list_add(&engine->replication->full, &sender->full);
    if (sender->backlog.ready && !sender->backlog.lagging && !sender->backlog.promised)
        promise(sender);

    return true;
}

/* ---- The connection ---- */

static void hang_up(gw_sender *sender)
{
    gw_conn_close(&sender->conn);
    end_shipment(sender);
    for (reading *r = sender->readings; r < sender->readings + GW_REPLICATION_WINDOW; r++)
        end_reading(sender, r);
    memset(sender->backlog.receipts, 0, sizeof sender->backlog.receipts);
    sender->receipts_due = 0;
    sender->backlog.ready = false;
    gw_list_remove(&sender->full);
}

static void lose_connection(gw_sender *sender)
{
    hang_up(sender);
    each_follower(sender, cut_off);
}

/* The follower lists its versions in several HAVEs, of which the last is empty. */
static bool on_have(gw_sender *sender, gw_bytes list)
{
    gw_codec codec = gw_reader(list);
    if (sender->backlog.ready)
        return false;
    while (gw_codec_more(&codec)) {
        gw_version_head head;
        gw_code_version_head(&codec, &head);
        gw_follower *follower = follower_in(
            gw_shard_chunk(gw_shard_meant(sender->engine, &head, false), head.index), sender);
        if (follower && !codec.failed)
            follower->has = head.version;
    }
    sender->backlog.ready = !list.size;
    if (sender->backlog.ready)
        each_follower(sender, move_on);
    gw_backlog_wake(&sender->backlog);
    return !codec.failed;
}

static bool on_got(gw_sender *sender, uint32_t receipt)
{
    if (receipt >= GW_REPLICATION_WINDOW || !sender->backlog.receipts[receipt].due)
        return false;
    gw_receipt got = sender->backlog.receipts[receipt];
    sender->backlog.receipts[receipt].due = false;
    sender->receipts_due--;
    gw_backlog_wake(&sender->backlog);
    if (got.follower) {
        got.follower->in_flight = false;
        got.follower->has = got.version;
        move_on(got.follower);
    }
    return true;
}

/* This and the next two take the events of a sender's connection, and may queue work. */

void gw_sender_on_message(gw_sender *sender, const gw_msg *msg)
{

    if (sender->engine->broken)
        return;
    if (msg->type == GW_MSG_PING)
        gw_conn_send(sender->conn, &(gw_msg){.type = GW_MSG_PONG});
    else if (msg->type == GW_MSG_HAVE  ? !on_have(sender, msg->view)
             : msg->type == GW_MSG_GOT ? !on_got(sender, msg->fragment.receipt)
                                       : true)
        lose_connection(sender);
}

void gw_sender_on_sent(gw_sender *sender, void *cookie)
{

    end_reading(sender, cookie);
    gw_backlog_wake(&sender->backlog);
}

void gw_sender_on_closed(gw_sender *sender, const gw_error *why)
{

    gw_log(sender->engine->config.log, GW_LOG_DEBUG, "the link to following engine %u closed: %s",
           sender->follower, why->text);
    sender->conn = NULL;
    lose_connection(sender);
}

void gw_sender_adopt(gw_engine *engine, uint32_t follower, gw_conn *conn,
                     const gw_conn_events *events)
{
    const gw_replication *replication = engine->replication;
    gw_sender *sender =
        follower < replication->engine_count ? sender_of(replication->backlogs[follower]) : NULL;
    if (!sender) {
        gw_conn_close(&conn);
        return;
    }
    lose_connection(sender);
    sender->conn = conn;
    gw_conn_adopt(conn, events, sender);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_OPENED});
}

/* ---- An epoch's senders ---- */

static bool add_sender(gw_engine *engine, uint32_t follower)
{
    gw_sender *sender = calloc(1, sizeof *sender);
    if (!sender)
        return false;
    engine->replication->backlogs[follower] = &sender->backlog;
    sender->engine = sender->backlog.engine = engine;
    sender->follower = follower;
    gw_list_init(&sender->backlog.urgent);
    gw_list_init(&sender->backlog.background);
    return true;
}

bool gw_senders_open(gw_engine *engine)
{
    const gw_view *view = &engine->view;
    engine->replication->backlogs = calloc(view->engine_count, sizeof(gw_backlog *));
    engine->replication->engine_count = engine->replication->backlogs ? view->engine_count : 0;
    for (uint32_t partition = 0; engine->replication->backlogs && partition < GW_PARTITIONS;
         partition++) {
        const gw_view_follower *f = view->followers[partition];
        for (size_t i = 0; i < GW_MAX_FOLLOWERS && f[i].roles; i++)
            if (view->owners[partition] == engine->number &&
                !engine->replication->backlogs[f[i].engine] && !add_sender(engine, f[i].engine))
                return false;
    }
    return engine->replication->backlogs;
}

void gw_senders_close(gw_engine *engine)
{
    for (uint32_t i = 0; i < engine->replication->engine_count; i++) {
        gw_sender *sender = sender_of(engine->replication->backlogs[i]);
        if (!sender)
            continue;
        hang_up(sender);
        gw_list_remove(&sender->backlog.busy);
        gw_buf_free(&sender->blocks);
        free(sender);
    }
    free(engine->replication->backlogs);
    engine->replication->backlogs = NULL;
    engine->replication->engine_count = 0;
}
