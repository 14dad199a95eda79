/* Following another engine: dialling it, saying what is here, and taking what it sends. */
#include "server/engine/state.h"

#include <stdlib.h>

#include "common/proto/session.h"

enum { MAX_BLOCKS = 1 << 20 }; /* in one chunk */

/* A change or a copy whose pieces are coming in. */
typedef struct arrival {
    gw_buf blocks; /* of gw_block * */
    uint32_t pieces;
} arrival;

typedef struct gw_follow {
    gw_engine *engine;
    gw_link link;
    uint32_t owner;
    gw_conn *conn;
    gw_dial *dial;
    bool open, shuns_rdma;
    gw_error no_shm; /* why its dial had to do without */
    uint64_t activity;
    gw_time heard, pinged, next_dial, working;
    unsigned failures, silences;
    char trouble[256];
    arrival arrivals[GW_FEED_WINDOW];
} gw_follow;

static gw_time now(const gw_follow *f)
{
    return *f->engine->config.now;
}

/* ---- Arrivals ---- */

static gw_block **blocks_of(const arrival *a, size_t *count)
{
    *count = a->blocks.size / sizeof(gw_block *);
    return (gw_block **)(void *)a->blocks.data;
}

static void clear(gw_follow *f, arrival *a)
{
    size_t count;
    gw_block **blocks = blocks_of(a, &count);
    for (size_t i = 0; i < count; i++)
        gw_block_retire(&f->engine->store, blocks[i]);
    a->blocks.size = a->pieces = 0;
}

static gw_block *block_for(gw_follow *f, const gw_msg *msg)
{
    const gw_piece *piece = &msg->piece;
    if (msg->type != GW_MSG_PIECE || piece->slot >= GW_FEED_WINDOW || piece->blocks > MAX_BLOCKS ||
        piece->block >= piece->blocks || (uint64_t)piece->offset + msg->payload > piece->bytes)
        return NULL;
    arrival *a = &f->arrivals[piece->slot];
    size_t count, size = piece->blocks * sizeof(gw_block *);
    if (!a->blocks.size && gw_buf_reserve(&a->blocks, size))
        memset(a->blocks.data, 0, a->blocks.size = size);
    if (a->blocks.size != size)
        return NULL;
    gw_block **block = blocks_of(a, &count) + piece->block;
    if (!*block)
        *block = gw_engine_block(f->engine, piece->bytes, piece->published);
    return *block && (*block)->bytes == piece->bytes ? *block : NULL;
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    const gw_block *block = block_for(owner, msg);
    if (block)
        *span = (gw_span){(char *)block->span.data + msg->piece.offset, block->span.region};
    return block;
}

/* Only a copy that nobody relies on yet can be refused. */
static bool has_room(gw_follow *f, const gw_chunk *chunk)
{
    gw_engine *engine = f->engine;
    gw_error err;
    if (chunk->version || !gw_engine_afford(engine, 0, false, &err))
        return true;
    gw_engine_tell(engine,
                   &(gw_msg){.type = GW_MSG_NO_ROOM,
                             .move = {engine->view.epoch, f->owner, engine->number, err.text}});
    return false;
}

/* The tensor may have been dropped here first. */
static bool take(gw_follow *f, const arrival *a)
{
    gw_engine *engine = f->engine;
    gw_version_head head;
    size_t count;
    gw_block **blocks = blocks_of(a, &count);
    for (size_t i = 0; i < count; i++)
        if (!blocks[i])
            return false;
    gw_codec codec = gw_reader((gw_bytes){blocks[0]->span.data, blocks[0]->bytes});
    gw_code_version_head(&codec, &head);
    gw_shard *shadow = gw_shard_meant(engine, &head, true);
    gw_chunk *chunk = gw_shard_chunk(shadow, head.index);
    if (!shadow)
        return !codec.failed;
    if (codec.failed || !chunk || (head.base && head.base != chunk->version) ||
        engine->view.owners[gw_partition_of(chunk)] != f->owner || !has_room(f, chunk) ||
        !(head.base ? gw_chunk_follow : gw_chunk_unpack)(chunk, &codec, blocks + 1, count - 1))
        return false;
    chunk->version = head.version;
    return true;
}

static bool on_piece(gw_follow *f, const gw_msg *msg)
{
    if (!block_for(f, msg))
        return false;
    arrival *a = &f->arrivals[msg->piece.slot];
    if (++a->pieces < msg->piece.pieces)
        return true;
    bool taken = take(f, a) && !f->engine->broken;
    clear(f, a);
    if (taken)
        gw_conn_send(f->conn, &(gw_msg){.type = GW_MSG_GOT, .piece.slot = msg->piece.slot});
    return taken;
}

static void send_list(gw_follow *f, gw_buf *list)
{
    if (list->failed)
        gw_engine_out_of_memory(f->engine);
    else
        gw_conn_send(f->conn, &(gw_msg){.type = GW_MSG_HAVE, .view = gw_buf_bytes(list)});
    list->size = 0;
}

/* An empty list is the last. */
static void say_what_is_here(gw_follow *f)
{
    gw_engine *engine = f->engine;
    gw_buf *list = &engine->draft;
    gw_codec codec = gw_writer(list);
    list->size = 0;
    GW_LIST_EACH (shadow, &engine->shadows, gw_shard, in_engine) {
        for (uint32_t i = 0; i < shadow->chunk_count; i++) {
            const gw_chunk *chunk = &shadow->chunks[i];
            gw_version_head head = gw_version_head_of(chunk, 0, chunk->version);
            if (engine->view.owners[gw_partition_of(chunk)] == f->owner)
                gw_code_version_head(&codec, &head);
            if (list->size >= GW_INLINE_BYTES)
                send_list(f, list);
        }
    }
    if (list->size)
        send_list(f, list);
    send_list(f, list);
}

/* ---- The connection ---- */

static void hang_up(gw_follow *f)
{
    gw_dial_cancel(f->engine->config.dialer, &f->dial);
    gw_conn_close(&f->conn);
    for (arrival *a = f->arrivals; a < f->arrivals + GW_FEED_WINDOW; a++)
        clear(f, a);
    f->open = false;
}

static void dial(gw_follow *f);

static void try_again(gw_follow *f, const char *why)
{
    const gw_engine_config *config = &f->engine->config;
    gw_log(config->log, GW_LOG_DEBUG, "redialling engine %u: %s", f->owner, why);
    *f->trouble = '\0';
    gw_append(f->trouble, sizeof f->trouble, "%s", why);
    hang_up(f);
    f->next_dial = now(f) + gw_backoff(config->settings, ++f->failures);
    if (f->next_dial == now(f))
        dial(f);
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_follow *f = owner;
    if (f->engine->broken)
        return;
    if (msg->type == GW_MSG_OPENED && !f->open) {
        f->open = true;
        say_what_is_here(f);
    } else if (f->open && (msg->type == GW_MSG_PONG || on_piece(f, msg))) {
        f->working = now(f);
        f->failures = f->silences = 0;
    } else {
        try_again(f, "it broke the protocol");
    }
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_follow *f = owner;
    f->conn = NULL;
    try_again(f, why->text);
}

static void on_dialled(void *owner, gw_conn *conn, const gw_error *why)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .closed = on_closed};
    gw_follow *f = owner;
    const gw_engine *engine = f->engine;
    f->dial = NULL;
    if (!conn) {
        try_again(f, why->text);
        return;
    }
    if (f->no_shm.status)
        gw_log(engine->config.log, GW_LOG_WARNING, "following engine %u without shm: %s", f->owner,
               f->no_shm.text);
    f->no_shm.status = GW_OK;
    if (why->status)
        gw_log(engine->config.log, GW_LOG_WARNING, "following engine %u over tcp: %s", f->owner,
               why->text);
    gw_log(engine->config.log, GW_LOG_DEBUG, "following engine %u over %s", f->owner,
           conn->ops->name);
    f->conn = conn;
    conn->eager = true;
    f->shuns_rdma |= conn->device != NULL; /* the next time, unless another path is open */
    f->heard = now(f);
    f->activity = conn->activity;
    gw_conn_adopt(conn, &events, f);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_FOLLOW,
                                 .open = {.job = engine->view.job,
                                          .view = engine->view.epoch,
                                          .rank = engine->number}});
}

static void dial(gw_follow *f)
{
    const gw_engine *engine = f->engine;
    const gw_settings *settings = engine->config.settings;
    gw_dial_request request = {.purpose = GW_PURPOSE_LANE,
                               .transport = settings->transport,
                               .avoid_rdma = f->shuns_rdma && f->failures > 1,
                               .no_shm = &f->no_shm,
                               .timeout = gw_redial_after(settings) << GW_MIN(f->failures / 2, 2U),
                               .done = on_dialled,
                               .owner = f};
    uint32_t server = gw_view_server_of(&engine->view, f->owner, &request.engine);
    request.address = gw_view_address(&engine->view, server, engine->config.coordinator_host);
    f->dial = engine->config.dialer->dial(engine->config.dialer, &request);
}

/* ---- Time ---- */

/* A follower cannot know when it is waited for, so it always pings. */
static void watch_for_silence(gw_follow *f)
{
    gw_time patience = gw_redial_after(f->engine->config.settings);
    if (f->activity != f->conn->activity)
        f->heard = now(f);
    f->activity = f->conn->activity;
    if (now(f) - f->heard > patience << GW_MIN(f->silences, 3U)) {
        f->silences++;
        try_again(f, "no answer");
    } else if (f->open && now(f) - GW_MAX(f->heard, f->pinged) >= patience / 4) {
        f->pinged = now(f);
        gw_conn_send(f->conn, &(gw_msg){.type = GW_MSG_PING});
    }
}

/* The owner's steps wait for this engine, so it is this server that leaves. */
static void give_up(gw_follow *f, gw_time limit)
{
    const gw_view *view = &f->engine->view;
    uint32_t index, server = gw_view_server_of(view, f->owner, &index);
    gw_error why;
    gw_error_set(&why, GW_ERR_TRANSPORT,
                 "cannot reach server %u at %s, whose partitions it copies, for %gs: %s", server,
                 view->servers[server].address, gw_seconds(limit),
                 *f->trouble ? f->trouble : "no answer");
    gw_engine_break(f->engine, NULL, &why);
}

void gw_follows_tick(gw_engine *engine)
{
    const gw_settings *settings = engine->config.settings;
    gw_time limit = GW_MAX(settings->lane_timeout, 2 * settings->dead_after);
    GW_LIST_EACH (f, &engine->follows, gw_follow, link) {
        if (engine->broken)
            return;
        if (f->conn)
            watch_for_silence(f);
        if (now(f) - f->working > limit)
            give_up(f, limit);
        else if (!f->dial && !f->conn && now(f) >= f->next_dial)
            dial(f);
    }
}

/* ---- An epoch's links ---- */

bool gw_follows_open(gw_engine *engine)
{
    uint64_t followed[GW_PARTITIONS / 64] = {0};
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        uint32_t owner = engine->view.owners[partition];
        if (!gw_view_roles(&engine->view, partition, engine->number) || gw_bit(followed, owner))
            continue;
        gw_follow *f = calloc(1, sizeof *f);
        if (!f)
            return false;
        gw_bit_set(followed, owner, true);
        f->engine = engine;
        f->owner = owner;
        f->working = now(f);
        gw_list_add(&engine->follows, &f->link);
        dial(f);
    }
    return true;
}

void gw_follows_close(gw_engine *engine)
{
    for (gw_link *link; (link = gw_list_pop(&engine->follows));) {
        gw_follow *f = GW_OWNER(link, gw_follow, link);
        hang_up(f);
        for (arrival *a = f->arrivals; a < f->arrivals + GW_FEED_WINDOW; a++)
            gw_buf_free(&a->blocks);
        free(f);
    }
}
