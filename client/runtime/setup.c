#include "client/runtime/setup.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/core/trainer.h"
#include "client/device/bounce.h"
#include "client/device/devices.h"
#include "client/device/pool.h"
#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/last_round.h"
#include "client/runtime/memory.h"
#include "client/runtime/progress.h"
#include "client/runtime/requests.h"
#include "client/runtime/tensor.h"
#include "common/os/fds.h"

/* ---- On the event loop ---- */

static void on_tick(gw_task *task)
{
    gw_client *client = GW_OWNER(task, gw_client, ticker);
    gw_devices_tick(&client->devices);
    gw_trainer_tick(&client->trainer);
    gw_timeline_tick(client->timeline);
}

static void on_interrupt(gw_task *task)
{
    gw_client *client = GW_OWNER(task, gw_client, interrupter);
    client->interrupted = false;
    gw_trainer_interrupt(&client->trainer);
}

static void take_rank(gw_client *client, uint64_t rank)
{
    client->settings.rank = rank;
    snprintf(client->log.who, sizeof client->log.who, "rank %" PRIu64, rank);
}

static void on_ranked(gw_trainer *trainer)
{
    take_rank(GW_OWNER(trainer, gw_client, trainer), trainer->session.rank);
}

static gw_status reserve_lanes(uint32_t connections, gw_error *err)
{
    return gw_fds_reserve(connections + 8, "its lanes to the servers", err);
}

static gw_conn *wrap_lane(gw_trainer *trainer, gw_conn *conn)
{
    return gw_bounce_wrap(&GW_OWNER(trainer, gw_client, trainer)->devices.bounce, conn);
}

static void on_round_closed(gw_trainer *trainer, uint64_t round, gw_bytes counted)
{
    gw_client *client = GW_OWNER(trainer, gw_client, trainer);
    pthread_mutex_lock(&client->lock);
    gw_last_round_set(&client->last_round, round, counted);
    pthread_mutex_unlock(&client->lock);
}

/* ---- Starting and ending ---- */

static gw_status read_settings(gw_client *client, const char *text, gw_error *err)
{
    gw_settings *settings = &client->settings;
    gw_settings_init(settings);
    if (gw_settings_parse(settings, text, err) || gw_settings_finish(settings, &client->log, err))
        return err->status;
    if (!*settings->net.coordinator)
        return gw_fail(err, GW_ERR_INVALID,
                       "no coordinator is named: start this program with `gradwire run`, or set "
                       "GW_COORDINATOR");
    if (gw_settings_given(settings, "rank"))
        take_rank(client, settings->rank);
    else
        settings->rank = GW_ANY_RANK;
    if (*settings->net.interface &&
        !gw_interface_endpoints(settings->net.interface, &(gw_endpoint){0}, 1)) {
        /* No error: GW_INTERFACE may be meant for servers on other hosts. */
        gw_log(
            &client->log, GW_LOG_WARNING,
            "ignoring interface=%s, which does not exist here or has no address; see 'ip address'",
            settings->net.interface);
        *settings->net.interface = '\0';
    }
    return GW_OK;
}

static gw_status open_rdma(gw_client *client, gw_error *err)
{
    gw_error *why = &client->trainer.why_tcp;
    const char *barred = gw_tls_bars_rdma(&client->settings);
    bool present = true;
    if (barred && client->settings.net.transport == GW_TRANSPORT_AUTO) {
        gw_error_set(why, GW_OK, "%s", barred);
        return GW_OK;
    }
    if (!gw_may_use(&client->settings, GW_TRANSPORT_RDMA) ||
        (!gw_rdma_open(&client->settings, &client->rdma, &present, err) &&
         !gw_rdma_iface_open(client->rdma, &client->loop, &client->dialer.iface, err))) {
        if (client->rdma && gw_rdma_caveat(client->rdma))
            gw_log(&client->log, GW_LOG_WARNING, "%s", gw_rdma_caveat(client->rdma));
        return GW_OK;
    }
    if (client->settings.net.transport == GW_TRANSPORT_RDMA)
        return gw_fail(err, GW_ERR_TRANSPORT,
                       "transport=rdma does not work here: %s; transport=auto would use tcp",
                       err->text);
    gw_error_set(why, present ? GW_ERR_TRANSPORT : GW_OK, "%s", err->text);
    return GW_OK;
}

/*
 * The order matters: queue pairs and copies end before the memory that they could touch is freed.
 */
static void destroy(gw_client *client)
{
    gw_trainer_destroy(&client->trainer);
    gw_devices_stop(&client->devices);
    gw_loop_drain(&client->loop);
    gw_net_dialer_close(&client->dialer);
    gw_rdma_iface_close(client->dialer.iface);
    gw_loop_destroy(&client->loop);
    gw_requests_free(client);
    GW_LIST_EACH (tensor, &client->tensors, gw_tensor, link)
        gw_tensor_free(tensor);
    gw_memory_free(client);
    gw_buf_free(&client->last_round.sites);
    gw_shared_close(client->shared);
    gw_devices_free(&client->devices);
    gw_rdma_close(client->rdma);
    gw_timeline_close(client->timeline);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

void gw_client_stop(gw_client *client)
{
    gw_progress_stop(&client->progress);
    destroy(client);
}

/* Lanes on shm have no direct path, so device_path=direct rules them out unless they are named. */
static void init_dialer(gw_client *client)
{
    gw_net_dialer_init(&client->dialer, &client->loop, &client->settings);
    client->dialer.shm = gw_may_use(&client->settings, GW_TRANSPORT_SHM) &&
                         (client->settings.net.transport == GW_TRANSPORT_SHM ||
                          client->settings.device_path != GW_DEVICE_DIRECT);
    client->dialer.memory = client->shared = client->dialer.shm ? gw_shared_open() : NULL;
}

static gw_status create(const char *settings, gw_client **out, gw_error *err)
{
    gw_client *client = calloc(1, sizeof *client);
    if (!client)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    gw_context context = {
        &client->settings, &client->log, &client->loop.now, &client->dialer.dialer, {"", 0, 0}};
    client->log = (gw_logger){GW_LOG_INFO, "trainer", GW_LOG_TEXT};
    if (read_settings(client, settings, err) || gw_identity_make(&context.identity, err) ||
        gw_loop_init(&client->loop, err)) {
        free(client);
        return err->status;
    }
    if (!gw_trainer_init(&client->trainer, &context)) {
        gw_loop_destroy(&client->loop);
        free(client);
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    }
    client->fork_depth = gw_fork_depth();
    client->ticker.run = on_tick;
    client->loop.spin = client->settings.net.spin;
    client->interrupter.run = on_interrupt;
    pthread_mutex_init(&client->lock, NULL);
    gw_list_init(&client->tensors);
    gw_list_init(&client->requests);
    gw_list_init(&client->spare_requests);
    init_dialer(client);
    client->trainer.reserve_lanes = reserve_lanes;
    client->trainer.ranked = on_ranked;
    client->trainer.round_closed = on_round_closed;
    client->trainer.wrap_lane = wrap_lane;

    gw_loop_every_tick(&client->loop, &client->ticker);
    *out = client;
    return GW_OK;
}

/* Devices come last, since they need to know whether there is rdma. */
static gw_status open_parts(gw_client *client, gw_error *err)
{
    bool failed =
        gw_timeline_open(client->settings.timeline, &client->log, &client->timeline, err) ||
        open_rdma(client, err);
    gw_devices_init(&client->devices,
                    &(gw_device_env){&client->settings, &client->log, &client->loop,
                                     &client->trainer, client->rdma});
    return failed ? err->status : GW_OK;
}

gw_status gw_client_open(const char *settings, gw_client **client)
{
    gw_client *fresh = NULL;
    gw_error err;

    if (create(settings, &fresh, &err) || !fresh)
        return gw_raise(&err);
    gw_status status = open_parts(fresh, &err);
    gw_request *request = status ? NULL : gw_request_new(fresh, GW_OP_CONNECT, NULL);
    if (!request) {
        destroy(fresh);
        return status ? gw_raise(&err) : GW_ERR_LIMIT;
    }
    gw_trainer_start(&fresh->trainer, &request->op);
    if (gw_progress_start(&fresh->progress, &fresh->loop, &err)) {
        destroy(fresh);
        return gw_raise(&err);
    }
    status = gw_request_end(request, NULL);
    if (status)
        gw_client_stop(fresh);
    else
        *client = fresh;
    return status;
}

gw_status gw_client_leave(gw_client *client, gw_op_kind kind, const char *reason)
{
    gw_request *request = gw_request_new(client, kind, NULL);
    if (request)
        request->op.text = reason;
    return gw_request_run(request, NULL);
}
