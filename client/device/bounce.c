#include "client/device/bounce.h"

#include <stdlib.h>

#include "client/device/registry.h"
#include "client/device/request.h"

/* A lane stops reading while this many chunks have arrived and are not yet on the device. */
enum { BACKLOG_CHUNKS = 8 };

typedef struct bounce_lane {
    gw_conn conn; /* what the trainer sees */
    gw_transport_ops ops;
    gw_conn *inner;
    gw_device_pool *pool;
    gw_device_paths *paths;
    gw_link link;
    gw_link leaving, arriving; /* of bounce_copy */
    size_t backlog;            /* bytes of the arriving ones that the copier has */
    uint64_t inner_activity;
    bool rdma, paused;
} bounce_lane;

/* One payload of a device buffer, on its way through host memory or waiting for a flush. */
typedef struct bounce_copy {
    gw_copier_job job;
    bounce_lane *lane; /* NULL once that has closed */
    gw_device_buffer *buffer;
    gw_link link, starving;
    gw_msg msg;
    gw_payload payload;
    void *slot, *heap;
    bool busy; /* the copier has it */
} bounce_copy;

static bounce_copy *bounce_copy_new(bounce_lane *lane, gw_copier_job_kind kind,
                                    gw_device_buffer *buffer, const gw_msg *msg)
{
    bounce_copy *copy = malloc(sizeof *copy);
    if (!copy) {
        gw_device_pool_fail(
            lane->pool, &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory for staging"});
        return NULL;
    }
    *copy = (bounce_copy){.job = {.kind = kind,
                                  .device = buffer->device,
                                  .context = buffer->device->context,
                                  .bytes = msg->payload},
                          .lane = lane,
                          .buffer = buffer,
                          .msg = *msg};
    gw_list_add(kind == GW_JOB_TO_HOST ? &lane->leaving : &lane->arriving, &copy->link);
    return copy;
}

static void *take_slot(gw_slots *slots)
{
    return slots->count ? slots->free[--slots->count] : NULL;
}

static void start_download(bounce_copy *copy);

static void bounce_copy_free(bounce_copy *copy)
{
    gw_device_context *device = copy->job.device;
    gw_list_remove(&copy->link);
    gw_list_remove(&copy->starving);
    if (copy->slot) {
        gw_slots *slots = &device->slots[copy->job.kind];
        slots->free[slots->count++] = copy->slot;
    }
    free(copy->heap);
    free(copy);
    if (device->slots[GW_TO_HOST].count && !gw_list_empty(&device->starved))
        start_download(GW_OWNER(gw_list_pop(&device->starved), bounce_copy, starving));
}

static void hand_to_copier(bounce_copy *copy, void (*done)(gw_task *task))
{
    copy->busy = true;
    copy->job.done.run = done;
    copy->buffer->request->copies++;
    gw_copier_add(&copy->lane->pool->copier, &copy->job);
}

/* Returns the copy's lane, or NULL if that has closed or the copy has failed. */
static bounce_lane *take_from_copier(bounce_copy *copy, const char *what)
{
    gw_error err;
    copy->busy = false;
    if (copy->job.code) {
        gw_device_failed(copy->job.device, what, copy->job.code, &err);
        gw_device_pool_fail(copy->buffer->request->pool, &err);
    }
    gw_device_request_copy_ended(copy->buffer->request);
    return copy->job.code ? NULL : copy->lane;
}

/*
 * Small payloads never go direct: the CPU copies them into and out of messages, and mlx5 out of
 * completions.
 */
static bool goes_direct(bounce_lane *lane, gw_span span, uint32_t bytes)
{
    const gw_device_buffer *buffer = gw_device_buffer_of(span);
    gw_error err;
    if (buffer->path == GW_PATH_STAGED || bytes <= GW_INLINE_BYTES)
        return false;
    if (lane->rdma && lane->inner->ops->is_registered(lane->inner, span.region))
        return true;
    const char *why = lane->rdma ? "a lane has moved to another NIC" : "a lane is not on rdma";
    if (lane->pool->env.settings->device_path == GW_DEVICE_DIRECT) {
        gw_error_set(&err, GW_ERR_DEVICE,
                     "device_path=direct no longer works on %s: %s; device_path=auto would stage",
                     buffer->device->name, why);
        gw_device_pool_fail(lane->pool, &err);
    }
    gw_paths_note(lane->paths, buffer->device, GW_PATH_STAGED, why);
    return false;
}

/* ---- Leaving ---- */

static void on_downloaded(gw_task *task)
{
    bounce_copy *copy = GW_OWNER(task, bounce_copy, job.done);
    bounce_lane *lane = take_from_copier(copy, "copy a buffer to the host");
    if (lane)
        lane->inner->ops->send(
            lane->inner, &copy->msg,
            &(gw_payload){{copy->slot, &copy->job.device->bounce}, copy->payload.target, copy});
    else
        bounce_copy_free(copy);
}

static void start_download(bounce_copy *copy)
{
    copy->job.from = copy->payload.span.data;
    copy->job.to = copy->slot = take_slot(&copy->job.device->slots[GW_TO_HOST]);
    if (copy->slot)
        hand_to_copier(copy, on_downloaded);
    else
        gw_list_add(&copy->job.device->starved, &copy->starving);
}

static void send_message(gw_conn *conn, const gw_msg *msg, const gw_payload *payload)
{
    bounce_lane *lane = GW_OWNER(conn, bounce_lane, conn);
    gw_device_buffer *buffer = payload ? gw_device_buffer_of(payload->span) : NULL;
    if (!buffer || goes_direct(lane, payload->span, msg->payload)) {
        lane->inner->ops->send(lane->inner, msg, payload);
        return;
    }
    bounce_copy *copy = bounce_copy_new(lane, GW_JOB_TO_HOST, buffer, msg);
    if (copy) {
        copy->payload = *payload;
        start_download(copy);
    }
}

static void on_sent(void *owner, void *cookie)
{
    bounce_lane *lane = owner;
    GW_LIST_EACH (copy, &lane->leaving, bounce_copy, link) {
        if (copy == cookie) {
            cookie = copy->payload.cookie;
            bounce_copy_free(copy);
            break;
        }
    }
    lane->conn.events->sent(lane->conn.owner, cookie);
}

/* ---- Arriving ---- */

/* An arriving payload cannot wait for a slot, so with none free it lands in pageable memory. */
static bool place_on_host(bounce_lane *lane, gw_device_buffer *buffer, const gw_msg *msg,
                          gw_span *span)
{
    bounce_copy *copy = bounce_copy_new(lane, GW_JOB_TO_DEVICE, buffer, msg);
    if (!copy)
        return false;
    copy->job.to = span->data;
    copy->slot = take_slot(&buffer->device->slots[GW_TO_DEVICE]);
    copy->heap = copy->slot ? NULL : malloc(msg->payload);
    *span =
        copy->slot ? (gw_span){copy->slot, &buffer->device->bounce} : (gw_span){copy->heap, NULL};
    copy->job.from = span->data;
    if (!span->data)
        gw_device_pool_fail(
            lane->pool, &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory for staging"});
    return span->data;
}

/*
 * A closed lane's copy of an older version may still be running. A direct write could overtake it,
 * so the payload is then copied too.
 */
static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    bounce_lane *lane = owner;
    if (!lane->conn.events->place(lane->conn.owner, msg, span))
        return false;
    gw_device_buffer *buffer = gw_device_buffer_of(*span);
    if (!buffer)
        return true;
    if (!goes_direct(lane, *span, msg->payload) || buffer->device->orphans)
        return place_on_host(lane, buffer, msg, span);
    return !buffer->device->can.needs_flush || bounce_copy_new(lane, GW_JOB_FLUSH, buffer, msg);
}

static size_t footprint(const bounce_copy *copy)
{
    return sizeof *copy + (copy->job.kind == GW_JOB_FLUSH ? 0 : copy->job.bytes);
}

static void throttle(bounce_lane *lane)
{
    size_t most = BACKLOG_CHUNKS * (lane->pool->env.settings->job.chunk_size + sizeof(bounce_copy));
    bool full = lane->backlog >= (lane->paused ? most / 2 : most);
    if (full != lane->paused)
        lane->inner->ops->pause(lane->inner, lane->paused = full);
}

static void on_uploaded(gw_task *task)
{
    bounce_copy *copy = GW_OWNER(task, bounce_copy, job.done);
    bool flushed = copy->job.kind == GW_JOB_FLUSH;
    bounce_lane *lane =
        take_from_copier(copy, flushed ? "flush the NIC's writes" : "copy values to the device");
    gw_msg msg = copy->msg;
    copy->job.device->orphans -= !copy->lane && !flushed;
    if (lane) {
        lane->backlog -= footprint(copy);
        throttle(lane);
    }
    bounce_copy_free(copy);
    if (lane)
        lane->conn.events->message(lane->conn.owner, &msg);
}

static bounce_copy *placed_for(bounce_lane *lane, const gw_values_body *values)
{
    GW_LIST_EACH (copy, &lane->arriving, bounce_copy, link)
        if (!copy->busy && copy->msg.head.op == values->head.op &&
            copy->msg.values.chunk == values->chunk)
            return copy;
    return NULL;
}

/* The lane hears of values only once the device can see them. */
static void on_message(void *owner, const gw_msg *msg)
{
    bounce_lane *lane = owner;
    bounce_copy *copy = msg->payload ? placed_for(lane, &msg->values) : NULL;
    if (!copy) {
        lane->conn.events->message(lane->conn.owner, msg);
        return;
    }
    lane->backlog += footprint(copy);
    hand_to_copier(copy, on_uploaded);
    throttle(lane);
}

/* ---- Life ---- */

static void disown(gw_link *copies)
{
    for (gw_link *link; (link = gw_list_pop(copies));) {
        bounce_copy *copy = GW_OWNER(link, bounce_copy, link);
        copy->lane = NULL;
        if (copy->busy)
            copy->job.device->orphans += copy->job.kind == GW_JOB_TO_DEVICE;
        else
            bounce_copy_free(copy);
    }
}

/* Unlike a transport's close, this can leave copies running. Their request ends after them. */
static void close_lane(gw_conn *conn)
{
    bounce_lane *lane = GW_OWNER(conn, bounce_lane, conn);
    gw_device_pool *pool = lane->pool;
    gw_conn_close(&lane->inner);
    GW_LIST_EACH (copy, &lane->leaving, bounce_copy, link)
        gw_list_remove(&copy->starving);
    disown(&lane->leaving);
    disown(&lane->arriving);
    --*(lane->rdma ? &pool->rdma_lanes : &pool->other_lanes);
    gw_list_remove(&lane->link);
    free(lane);
}

static void on_closed(void *owner, const gw_error *why)
{
    bounce_lane *lane = owner;
    gw_conn conn = lane->conn;
    lane->inner = NULL;
    close_lane(&lane->conn);
    conn.events->closed(conn.owner, why);
}

static gw_remote expose(gw_conn *conn, gw_span span)
{
    gw_conn *inner = GW_OWNER(conn, bounce_lane, conn)->inner;
    return inner->ops->expose(inner, span);
}

void gw_bounce_tick(gw_bounce *bounce)
{
    GW_LIST_EACH (lane, &bounce->lanes, bounce_lane, link) {
        lane->conn.activity += lane->paused || lane->inner->activity != lane->inner_activity;
        lane->inner_activity = lane->inner->activity;
    }
}

static bool is_registered(gw_conn *conn, const gw_region *region)
{
    gw_conn *inner = GW_OWNER(conn, bounce_lane, conn)->inner;
    return inner->ops->is_registered(inner, region);
}

gw_conn *gw_bounce_wrap(gw_bounce *bounce, gw_conn *inner)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .sent = on_sent, .closed = on_closed};
    gw_device_pool *pool = bounce->pool;
    bounce_lane *lane = malloc(sizeof *lane);
    if (!lane) {
        gw_conn_close(&inner);
        return NULL;
    }
    *lane = (bounce_lane){.conn = *inner,
                          .ops = {.name = inner->ops->name,
                                  .send = send_message,
                                  .expose = expose,
                                  .close = close_lane,
                                  .is_registered = is_registered,
                                  .capabilities = inner->ops->capabilities},
                          .inner = inner,
                          .pool = pool,
                          .paths = bounce->paths,
                          .inner_activity = inner->activity,
                          .rdma = gw_conn_can(inner, GW_CAP_REGISTRATION)};
    lane->conn.ops = &lane->ops;
    gw_list_init(&lane->leaving);
    gw_list_init(&lane->arriving);
    gw_list_add(&bounce->lanes, &lane->link);
    if (!lane->rdma)
        pool->other_transport = inner->ops->name;
    ++*(lane->rdma ? &pool->rdma_lanes : &pool->other_lanes);
    gw_conn_adopt(inner, &events, lane);
    return &lane->conn;
}

void gw_bounce_init(gw_bounce *bounce, gw_device_pool *pool, gw_device_paths *paths)
{
    *bounce = (gw_bounce){.pool = pool, .paths = paths};
    gw_list_init(&bounce->lanes);
}
