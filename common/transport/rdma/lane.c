/* Building and tearing down one lane's queue pair. */
#include "common/transport/rdma/lane.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "common/transport/rdma/alarms.h"
#include "common/transport/rdma/data.h"
#include "common/transport/rdma/device.h"
#include "common/transport/rdma/memory.h"
#include "common/transport/rdma/paths.h"
#include "common/transport/rdma/poll.h"
#include "common/transport/rdma/rail.h"

/* Soft-RoCE never says that the last shared receive was reached, so that wait is bounded. */
#define DRAIN_TIMEOUT (5 * GW_MS)

static gw_status make_queue_pair(gw_rdma_lane *lane, uint32_t slots, gw_error *err)
{
    static const uint32_t inline_sizes[] = {220, 96, 48, 32, 0}; /* devices do not report theirs */
    gw_rail *rail = lane->rail;
    for (size_t i = 0; i < GW_LENGTH(inline_sizes); i++) {
        struct ibv_qp_init_attr wanted = {.send_cq = lane->cq,
                                          .recv_cq = lane->cq,
                                          .srq = lane->srq,
                                          .qp_type = IBV_QPT_RC,
                                          .cap = {.max_send_wr = slots,
                                                  .max_recv_wr = lane->srq ? 0 : lane->depth,
                                                  .max_send_sge = 1,
                                                  .max_recv_sge = 1,
                                                  .max_inline_data = inline_sizes[i]}};
        if (rdma_create_qp(lane->id, rail->device->pd, &wanted) == 0) {
            lane->qp = lane->id->qp;
            lane->max_inline = inline_sizes[i];
            lane->queue_free = slots;
            lane->max_unsignalled = GW_MIN(slots / 4, (uint32_t)GW_RDMA_DEPTH / 2);
            return GW_OK;
        }
    }
    return gw_rdma_explain_failure(lane->iface->rdma, rail->device, "create a queue pair", 0, errno,
                                   err);
}

gw_status gw_rdma_lane_build(gw_rdma_lane *lane, gw_error *err)
{
    gw_rdma *rdma = lane->iface->rdma;
    if (gw_rdma_check_port(rdma, lane->id, err) ||
        gw_rail_get(lane->iface, lane->id->verbs, &lane->rail, err) ||
        (!lane->serving && gw_rail_make_bounces(lane->rail, err)))
        return err->status;
    gw_rail *rail = lane->rail;
    const gw_device *device = rail->device;
    lane->srq = lane->serving && lane->iface->shares ? rail->srq : NULL;
    lane->iface->shares -= lane->srq != NULL;
    uint32_t own_receives = lane->srq ? 0 : lane->depth;
    if (gw_rdma_buffers_map(rdma, device, (size_t)(GW_RDMA_DEPTH + own_receives) * GW_RDMA_MESSAGE,
                            &lane->buffers, err))
        return err->status;

    /* The completion queue has room for both queues flushing at once. */
    int most = GW_MIN(device->limits.max_qp_wr, device->limits.max_cqe - GW_RDMA_DEPTH);
    uint32_t slots = (uint32_t)GW_MIN(rdma->settings->net.rdma_queue, (uint64_t)most);
    int vector =
        (int)(lane->iface->lane_count % (uint32_t)GW_MAX(device->verbs->num_comp_vectors, 1));
    lane->cq =
        ibv_create_cq(device->verbs, (int)slots + GW_RDMA_DEPTH, lane, rail->channel, vector);
    if (!lane->cq)
        return gw_rdma_explain_failure(rdma, device, "create a completion queue", 0, errno, err);
    if (make_queue_pair(lane, slots, err))
        return err->status;
    gw_alarms_watch(lane);

    /* A queue's storage can be twice what it holds. Failures show at the first addition. */
    gw_buf_reserve(&lane->posted.buf, sizeof(gw_posted) * 2 * slots);
    gw_buf_reserve(&lane->offers.buf, lane->serving * sizeof(void *) * GW_USUAL_SENDS);
    gw_buf_reserve(&lane->fetches.buf, !lane->serving * sizeof(gw_fetch) * GW_USUAL_SENDS);

    int code = ibv_req_notify_cq(lane->cq, 0);
    for (size_t i = 0; i < own_receives && !code; i++)
        code = gw_rail_post_receive(
            rail, lane, (char *)lane->buffers.base + (GW_RDMA_DEPTH + i) * GW_RDMA_MESSAGE);
    return code ? gw_rdma_explain_failure(rdma, device, "post receives", 0, code, err) : GW_OK;
}

/* Shared receives that this lane consumed would otherwise be lost to every other lane. */
static void recover_shared_receives(gw_rdma_lane *lane)
{
    gw_rail *rail = lane->rail;
    struct pollfd alarms = {.fd = rail->alarms.fd, .events = POLLIN};
    gw_time deadline = gw_clock() + DRAIN_TIMEOUT;
    while (gw_alarms_read(rail) && !lane->drained && gw_clock() < deadline)
        poll(&alarms, 1, 1);
    for (struct ibv_wc completion; gw_rdma_take_completions(lane, 1, &completion) > 0;)
        if (completion.wr_id)
            gw_rail_post_receive(rail, lane, gw_receive_buffer(&completion));
}

/* Destroying the queue pair is the fence: after it the device touches no memory for this lane. */
static void stop(gw_base_conn *base)
{
    gw_rdma_lane *lane = GW_OWNER(base, gw_rdma_lane, base);
    if (lane->qp) {
        rdma_disconnect(lane->id);
        ibv_modify_qp(lane->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
        if (lane->srq)
            recover_shared_receives(lane);
        gw_alarms_unwatch(lane);
        rdma_destroy_qp(lane->id);
    }
    if (lane->cq)
        ibv_destroy_cq(lane->cq);
    if (lane->id)
        rdma_destroy_id(lane->id);
    gw_list_remove(&lane->poller.link);
    gw_list_remove(&lane->in_bounce_waiters);
    const gw_posted *posted;
    for (size_t at = 0; (posted = gw_fifo_at(&lane->posted, at)); at += sizeof *posted)
        gw_rail_return_bounce(lane->rail, posted->bounce);
    if (lane->path.nic)
        gw_path_note_failure(lane);
    gw_list_remove(&lane->in_iface);
    lane->iface->lane_count--;
    lane->iface->shares += lane->srq != NULL;
}

static void destroy(gw_base_conn *base)
{
    gw_rdma_lane *lane = GW_OWNER(base, gw_rdma_lane, base);
    gw_rdma_buffers_unmap(lane->iface->rdma, &lane->buffers);
    gw_fifo_free(&lane->posted);
    gw_fifo_free(&lane->offers);
    gw_fifo_free(&lane->fetches);
    free(lane);
}

static bool is_registered(gw_conn *conn, const gw_region *region)
{
    return gw_key_of(GW_OWNER(conn, gw_rdma_lane, base.conn)->rail, region);
}

static gw_remote expose(gw_conn *conn, gw_span span)
{
    const struct ibv_mr *key =
        gw_key_of(GW_OWNER(conn, gw_rdma_lane, base.conn)->rail, span.region);
    return (gw_remote){(uintptr_t)span.data, key ? key->rkey : 0};
}

static const gw_base_conn_ops ops = {
    .transport = {.name = "rdma",
                  .send = gw_base_conn_send,
                  .expose = expose,
                  .close = gw_base_conn_close,
                  .pause = gw_base_conn_pause,
                  .is_registered = is_registered,
                  .capabilities = GW_CAP_KERNEL_BYPASS | GW_CAP_REGISTRATION},
    .flush = gw_rdma_flush,
    .stop = stop,
    .destroy = destroy};

gw_rdma_lane *gw_rdma_lane_new(gw_rdma_iface *iface)
{
    gw_rdma_lane *lane = calloc(1, sizeof *lane);
    if (!lane)
        return NULL;
    gw_base_conn_init(&lane->base, &ops, iface->loop, GW_CONN_LANE);
    lane->poller = (gw_poller){.poll = gw_rdma_poll, .arm = gw_rdma_arm};
    lane->iface = iface;
    lane->depth = iface->depth;
    gw_list_add(&iface->lanes, &lane->in_iface);
    iface->lane_count++;
    return lane;
}

static gw_rdma_lane *first_broken(gw_rdma_iface *iface)
{
    GW_LIST_EACH (lane, &iface->lanes, gw_rdma_lane, in_iface)
        if (lane->alarm || gw_rdma_lane_is_unusable(lane))
            return lane;
    return NULL;
}

/* An owner's handler may close other lanes too, so the search starts over each time. */
void gw_rdma_lanes_check(gw_rdma_iface *iface)
{
    for (gw_rdma_lane *lane; (lane = first_broken(iface));) {
        if (*iface->retired) {
            gw_base_conn_fail(&lane->base, "%s", iface->retired);
            continue;
        }
        gw_device *device = lane->rail->device;
        enum ibv_event_type event = (enum ibv_event_type)(lane->alarm - 1);
        const char *why = lane->alarm ? ibv_event_type_str(event) : device->lost;
        if (event == IBV_EVENT_DEVICE_FATAL || event == IBV_EVENT_SRQ_ERR)
            device->lost = why;
        gw_base_conn_fail(&lane->base, "%s reports: %s", device->name, why);
    }
}
