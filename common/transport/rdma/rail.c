/* What one loop's lanes share on one device: completion events, receives and bounce buffers. */
#include "common/transport/rdma/rail.h"

#include <errno.h>

#include "common/os/fds.h"
#include "common/transport/rdma/alarms.h"
#include "common/transport/rdma/device.h"
#include "common/transport/rdma/lane.h"
#include "common/transport/rdma/memory.h"
#include "common/transport/rdma/poll.h"

enum { BOUNCE_BYTES = 4 << 20 };

static void on_completions(gw_watch *watch, uint32_t events)
{
    gw_rail *rail = GW_OWNER(watch, gw_rail, completions);
    struct ibv_cq *cq;
    void *context;
    if (ibv_get_cq_event(rail->channel, &cq, &context)) {
        if (events & (EPOLLERR | EPOLLHUP))
            gw_loop_watch(rail->iface->loop, watch, 0);
        return;
    }
    ibv_ack_cq_events(cq, 1);
    gw_rdma_lane *lane = context;
    gw_loop_poll(rail->iface->loop, &lane->poller);
    gw_rdma_poll(&lane->poller);
}

static void on_alarms(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_rail *rail = GW_OWNER(watch, gw_rail, alarms);
    if (!gw_alarms_read(rail)) {
        gw_loop_watch(rail->iface->loop, watch, 0);
        rail->device->lost = GW_DEVICE_GONE;
    }
    gw_rdma_lanes_check(rail->iface);
}

gw_status gw_rail_get(gw_rdma_iface *iface, struct ibv_context *verbs, gw_rail **found,
                      gw_error *err)
{
    gw_device *device;
    if (gw_rdma_device(iface->rdma, verbs, &device, err))
        return err->status;
    gw_rail *rail = *found = &iface->rails[device->index];
    if (rail->device)
        return GW_OK;
    struct ibv_comp_channel *channel = ibv_create_comp_channel(verbs);
    if (!channel)
        return gw_rdma_explain_failure(iface->rdma, device, "create a completion channel", 0, errno,
                                       err);
    gw_rdma_adopt_fd(channel->fd);
    *rail = (gw_rail){.iface = iface,
                      .device = device,
                      .channel = channel,
                      .completions = {.fd = channel->fd, .ready = on_completions},
                      .alarms = {.fd = verbs->async_fd, .ready = on_alarms}};
    gw_list_init(&rail->bounce_waiters);
    if (gw_loop_watch(iface->loop, &rail->completions, EPOLLIN) &&
        gw_loop_watch(iface->loop, &rail->alarms, EPOLLIN))
        return GW_OK;
    gw_error_set(err, GW_ERR_SYSTEM, "cannot watch %s: %s", device->name, gw_errno_text(errno));
    gw_rail_close(rail);
    return err->status;
}

void gw_rail_close(gw_rail *rail)
{
    if (!rail->device)
        return;
    gw_loop_watch(rail->iface->loop, &rail->completions, 0);
    gw_loop_watch(rail->iface->loop, &rail->alarms, 0);
    if (rail->srq)
        ibv_destroy_srq(rail->srq);
    gw_rdma_buffers_unmap(rail->iface->rdma, &rail->srq_buffers);
    gw_rdma_buffers_unmap(rail->iface->rdma, &rail->bounce_buffers);
    gw_fd_forget(rail->channel->fd);
    ibv_destroy_comp_channel(rail->channel);
    *rail = (gw_rail){0};
}

int gw_rail_post_receive(gw_rail *rail, gw_rdma_lane *lane, void *buffer)
{
    bool shared = !lane || lane->srq;
    const gw_region *region = shared ? &rail->srq_buffers : &lane->buffers;
    struct ibv_sge piece = {(uintptr_t)buffer, GW_RDMA_MESSAGE, gw_key_of(rail, region)->lkey};
    struct ibv_recv_wr *bad,
        request = {.wr_id = (uintptr_t)buffer, .sg_list = &piece, .num_sge = 1};
    return shared ? ibv_post_srq_recv(rail->srq, &request, &bad)
                  : ibv_post_recv(lane->qp, &request, &bad);
}

/* A device with no shared queue, or too short a one, is no failure: lanes then have their own. */
gw_status gw_rail_share_receives(gw_rail *rail, uint32_t count, gw_error *err)
{
    const gw_device *device = rail->device;
    struct ibv_srq_init_attr wanted = {.attr = {.max_wr = count, .max_sge = 1}};
    if (device->limits.max_srq <= 0 || (int64_t)count > device->limits.max_srq_wr)
        return GW_OK;
    rail->srq = ibv_create_srq(device->pd, &wanted);
    if (!rail->srq)
        return GW_OK;
    if (gw_rdma_buffers_map(rail->iface->rdma, device, (size_t)count * GW_RDMA_MESSAGE,
                            &rail->srq_buffers, err))
        return err->status;
    for (size_t i = 0; i < count; i++) {
        int code =
            gw_rail_post_receive(rail, NULL, (char *)rail->srq_buffers.base + i * GW_RDMA_MESSAGE);
        if (code)
            return gw_rdma_explain_failure(rail->iface->rdma, device,
                                           "fill the shared receive queue", 0, code, err);
    }
    return GW_OK;
}

gw_status gw_rail_make_bounces(gw_rail *rail, gw_error *err)
{
    size_t bytes = rail->iface->rdma->settings->job.chunk_size;
    size_t count = GW_MAX((size_t)2, GW_MIN(BOUNCE_BYTES / bytes, (size_t)GW_RDMA_BOUNCES));
    if (rail->bounce_buffers.base)
        return GW_OK;
    if (gw_rdma_buffers_map(rail->iface->rdma, rail->device, count * bytes, &rail->bounce_buffers,
                            err))
        return err->status;
    for (size_t i = 0; i < count; i++)
        rail->bounces[rail->bounce_count++] = (char *)rail->bounce_buffers.base + i * bytes;
    return GW_OK;
}

void *gw_rail_take_bounce(gw_rdma_lane *lane)
{
    gw_rail *rail = lane->rail;
    if (rail->bounce_count)
        return rail->bounces[--rail->bounce_count];
    gw_list_add(&rail->bounce_waiters, &lane->in_bounce_waiters);
    return NULL;
}

/* Lanes that went without are flushed first, so a busy one cannot keep every buffer. */
void gw_rail_return_bounce(gw_rail *rail, void *bounce)
{
    if (!bounce)
        return;
    rail->bounces[rail->bounce_count++] = bounce;
    for (gw_link *link; (link = gw_list_pop(&rail->bounce_waiters));)
        gw_base_conn_wake(&GW_OWNER(link, gw_rdma_lane, in_bounce_waiters)->base);
}
