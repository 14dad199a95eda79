#include "server/engine/replication/receiver.h"

#include <stdlib.h>
#include <string.h>

#include "common/proto/session.h"
#include "server/engine/core/context.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/shard.h"
#include "server/engine/replication/changes.h"
#include "server/engine/replication/followers.h"
#include "server/engine/replication/full_copy.h"
#include "server/engine/replication/proposals.h"

enum { MAX_BLOCKS = 1 << 20 }; /* in one chunk */

/* A change or a full copy whose fragments are coming in. */
typedef struct arrival {
    gw_buf blocks; /* of gw_block * */
    uint32_t fragments;
} arrival;

typedef struct gw_receiver {
    gw_engine *engine;
    gw_link link;
    uint32_t owner; /* an engine's number */
    gw_conn *conn;
    gw_dial *dial;
    bool open, shuns_rdma;
    gw_error no_shm;   /* why its dial had to do without shared memory */
    uint64_t activity; /* the connection's, when `heard` was last set */
    gw_time heard, pinged, next_dial;
    gw_time working; /* when the link last delivered something valid */
    unsigned failures, silences;
    char trouble[256]; /* why it last redialled */
    arrival arrivals[GW_REPLICATION_WINDOW];
} gw_receiver;

static gw_time now(const gw_receiver *r)
{
    return *r->engine->config.now;
}

/* ---- Arrivals ---- */

static gw_block **blocks_of(const arrival *a, size_t *count)
{
    *count = a->blocks.size / sizeof(gw_block *);
    return (gw_block **)(void *)a->blocks.data;
}

static void clear(gw_receiver *r, arrival *a)
{
    size_t count;
    gw_block **blocks = blocks_of(a, &count);
    for (size_t i = 0; i < count; i++)
        gw_block_retire(&r->engine->store, blocks[i]);
    a->blocks.size = a->fragments = 0;
}

/* The block that a FRAGMENT belongs in, which the first fragment allocates. NULL if it is
 * malformed. */
static gw_block *block_for(gw_receiver *r, const gw_msg *msg)
{
    const gw_fragment *fragment = &msg->fragment;
    if (msg->type != GW_MSG_FRAGMENT || fragment->receipt >= GW_REPLICATION_WINDOW ||
        fragment->blocks > MAX_BLOCKS || fragment->block >= fragment->blocks ||
        (uint64_t)fragment->offset + msg->payload > fragment->bytes)
        return NULL;
    arrival *a = &r->arrivals[fragment->receipt];
    size_t count, size = fragment->blocks * sizeof(gw_block *);
    if (!a->blocks.size && gw_buf_reserve(&a->blocks, size))
        memset(a->blocks.data, 0, a->blocks.size = size);
    if (a->blocks.size != size)
        return NULL;
    gw_block **block = blocks_of(a, &count) + fragment->block;
    if (!*block)
        *block = gw_engine_block(r->engine, fragment->bytes, fragment->published);
    return *block && (*block)->bytes == fragment->bytes ? *block : NULL;
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    const gw_block *block = block_for(owner, msg);
    if (block)
        *span = (gw_span){(char *)block->span.data + msg->fragment.offset, block->span.region};
    return block;
}

/* Only a chunk's first full copy can be refused, since nobody relies on that backup yet. */
static bool has_room(gw_receiver *r, const gw_chunk *chunk)
{
    gw_engine *engine = r->engine;
    gw_error err;
    if (chunk->replica.version || !gw_engine_afford(engine, 0, false, &err))
        return true;
    gw_engine_tell(engine,
                   &(gw_msg){.type = GW_MSG_NO_ROOM,
                             .move = {engine->view.epoch, r->owner, engine->number, err.text}});
    return false;
}

/* Applies a whole arrival. One for a tensor that was dropped here first is ignored. */
static bool take(gw_receiver *r, const arrival *a)
{
    gw_engine *engine = r->engine;
    gw_version_head head;
    size_t count;
    gw_block **blocks = blocks_of(a, &count);
    for (size_t i = 0; i < count; i++)
        if (!blocks[i])
            return false;
    gw_codec codec = gw_reader((gw_bytes){blocks[0]->span.data, blocks[0]->bytes});
    gw_code_version_head(&codec, &head);
    gw_shard *backup = gw_shard_meant(engine, &head, true);
    gw_chunk *chunk = gw_shard_chunk(backup, head.index);
    if (!backup)
        return !codec.failed;
    if (codec.failed || !chunk || (head.base && head.base != chunk->replica.version) ||
        engine->view.owners[gw_partition_of(chunk)] != r->owner || !has_room(r, chunk) ||
        !(head.base ? gw_backup_apply_change : gw_full_copy_unpack)(chunk, &codec, blocks + 1,
                                                                    count - 1))
        return false;
    chunk->replica.version = head.version;
    return true;
}

static bool on_fragment(gw_receiver *r, const gw_msg *msg)
{
    if (!block_for(r, msg))
        return false;
    arrival *a = &r->arrivals[msg->fragment.receipt];
    if (++a->fragments < msg->fragment.fragments)
        return true;
    bool taken = take(r, a) && !r->engine->broken;
    clear(r, a);
    if (taken)
        gw_conn_send(r->conn,
                     &(gw_msg){.type = GW_MSG_GOT, .fragment.receipt = msg->fragment.receipt});
    return taken;
}

static void send_list(gw_receiver *r, gw_buf *list)
{
    if (list->failed)
        gw_engine_out_of_memory(r->engine);
    else
        gw_conn_send(r->conn, &(gw_msg){.type = GW_MSG_HAVE, .view = gw_buf_bytes(list)});
    list->size = 0;
}

/* Sends HAVE for every chunk of this owner. An empty list ends them. */
static void list_versions(gw_receiver *r)
{
    gw_engine *engine = r->engine;
    gw_buf *list = &engine->replication->draft;
    gw_codec codec = gw_writer(list);
    list->size = 0;
    GW_LIST_EACH (backup, &engine->backups, gw_shard, in_engine) {
        for (uint32_t i = 0; i < backup->chunk_count; i++) {
            const gw_chunk *chunk = &backup->chunks[i];
            gw_version_head head = gw_version_head_of(chunk, 0, chunk->replica.version);
            if (engine->view.owners[gw_partition_of(chunk)] == r->owner)
                gw_code_version_head(&codec, &head);
            if (list->size >= GW_INLINE_BYTES)
                send_list(r, list);
        }
    }
    if (list->size)
        send_list(r, list);
    send_list(r, list);
}

/* ---- The connection ---- */

static void hang_up(gw_receiver *r)
{
    gw_dial_cancel(r->engine->config.dialer, &r->dial);
    gw_conn_close(&r->conn);
    for (arrival *a = r->arrivals; a < r->arrivals + GW_REPLICATION_WINDOW; a++)
        clear(r, a);
    r->open = false;
}

static void dial(gw_receiver *r);

static void try_again(gw_receiver *r, const char *why)
{
    const gw_engine_config *config = &r->engine->config;
    gw_log(config->log, GW_LOG_DEBUG, "redialling engine %u: %s", r->owner, why);
    *r->trouble = '\0';
    gw_append(r->trouble, sizeof r->trouble, "%s", why);
    hang_up(r);
    r->next_dial = now(r) + gw_backoff(config->settings, ++r->failures);
    if (r->next_dial == now(r))
        dial(r);
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_receiver *r = owner;
    if (r->engine->broken)
        return;
    if (msg->type == GW_MSG_OPENED && !r->open) {
        r->open = true;
        list_versions(r);
    } else if (r->open && (msg->type == GW_MSG_PONG || on_fragment(r, msg))) {
        r->working = now(r);
        r->failures = r->silences = 0;
    } else {
        gw_log_bad_message(r->engine->config.log, GW_LOG_DEBUG, "an owner", msg->type);
        try_again(r, "it broke the protocol");
    }
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_receiver *r = owner;
    r->conn = NULL;
    try_again(r, why->text);
}

static void on_dialled(void *owner, gw_conn *conn, const gw_error *why)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .closed = on_closed};
    gw_receiver *r = owner;
    const gw_engine *engine = r->engine;
    r->dial = NULL;
    if (!conn) {
        try_again(r, why->text);
        return;
    }
    if (r->no_shm.status)
        gw_log(engine->config.log, GW_LOG_WARNING, "following engine %u without shm: %s", r->owner,
               r->no_shm.text);
    r->no_shm.status = GW_OK;
    if (why->status)
        gw_log(engine->config.log, GW_LOG_WARNING, "following engine %u over tcp: %s", r->owner,
               why->text);
    gw_log(engine->config.log, GW_LOG_DEBUG, "following engine %u over %s", r->owner,
           conn->ops->name);
    r->conn = conn;
    conn->eager = true;
    r->shuns_rdma |= conn->device != NULL; /* should this link keep failing */
    r->heard = now(r);
    r->activity = conn->activity;
    gw_conn_adopt(conn, &events, r);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_FOLLOW,
                                 .open = {.job = engine->view.job,
                                          .view = engine->view.epoch,
                                          .rank = engine->number}});
}

static void dial(gw_receiver *r)
{
    const gw_engine *engine = r->engine;
    const gw_settings *settings = engine->config.settings;
    gw_dial_request request = {.purpose = GW_PURPOSE_LANE,
                               .transport = settings->net.transport,
                               .avoid_rdma = r->shuns_rdma && r->failures > 1,
                               .no_shm = &r->no_shm,
                               .timeout = gw_redial_after(settings) << GW_MIN(r->failures / 2, 2U),
                               .done = on_dialled,
                               .owner = r};
    uint32_t server = gw_view_server_of(&engine->view, r->owner, &request.engine);
    request.address = gw_view_address(&engine->view, server, engine->config.coordinator_host);
    r->dial = engine->config.dialer->dial(engine->config.dialer, &request);
}

/* ---- Time ---- */

/* A follower cannot know when the owner waits for it, so it pings whenever the link is quiet. */
static void watch_for_silence(gw_receiver *r)
{
    gw_time patience = gw_redial_after(r->engine->config.settings);
    if (r->activity != r->conn->activity)
        r->heard = now(r);
    r->activity = r->conn->activity;
    if (now(r) - r->heard > patience << GW_MIN(r->silences, 3U)) {
        r->silences++;
        try_again(r, "no answer");
    } else if (r->open && now(r) - GW_MAX(r->heard, r->pinged) >= patience / 4) {
        r->pinged = now(r);
        gw_conn_send(r->conn, &(gw_msg){.type = GW_MSG_PING});
    }
}

/* The owner's steps wait for this engine, so this server is the one that leaves the job. */
static void give_up(gw_receiver *r, gw_time limit)
{
    const gw_view *view = &r->engine->view;
    uint32_t index, server = gw_view_server_of(view, r->owner, &index);
    gw_error why;
    gw_error_set(&why, GW_ERR_TRANSPORT,
                 "cannot reach server %u at %s, whose partitions it copies, for %gs: %s", server,
                 view->servers[server].address, gw_seconds(limit),
                 *r->trouble ? r->trouble : "no answer");
    gw_engine_break(r->engine, NULL, &why);
}

void gw_receivers_tick(gw_engine *engine)
{
    const gw_settings *settings = engine->config.settings;
    gw_time limit = GW_MAX(settings->job.lane_timeout, 2 * settings->job.dead_after);
    GW_LIST_EACH (r, &engine->replication->receivers, gw_receiver, link) {
        if (engine->broken)
            return;
        if (r->conn)
            watch_for_silence(r);
        if (now(r) - r->working > limit)
            give_up(r, limit);
        else if (!r->dial && !r->conn && now(r) >= r->next_dial)
            dial(r);
    }
}

/* ---- An epoch's receivers ---- */

bool gw_receivers_open(gw_engine *engine)
{
    uint64_t followed[GW_PARTITIONS / 64] = {0};
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        uint32_t owner = engine->view.owners[partition];
        if (!gw_view_roles(&engine->view, partition, engine->number) || gw_bit(followed, owner))
            continue;
        gw_receiver *r = calloc(1, sizeof *r);
        if (!r)
            return false;
        gw_bit_set(followed, owner, true);
        r->engine = engine;
        r->owner = owner;
        r->working = now(r);
        gw_list_add(&engine->replication->receivers, &r->link);
        dial(r);
    }
    return true;
}

void gw_receivers_close(gw_engine *engine)
{
    for (gw_link *link; (link = gw_list_pop(&engine->replication->receivers));) {
        gw_receiver *r = GW_OWNER(link, gw_receiver, link);
        hang_up(r);
        for (arrival *a = r->arrivals; a < r->arrivals + GW_REPLICATION_WINDOW; a++)
            gw_buf_free(&a->blocks);
        free(r);
    }
}
