/* A client's life, and the calls that concern the whole job. */
#include "client/runtime/client.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/config/typed.h"
#include "common/os/fds.h"
#include "common/os/identity.h"

/* ---- On the event loop ---- */

static void on_tick(gw_task *task)
{
    gw_client *client = GW_OWNER(task, gw_client, ticker);
    gw_devices_tick(client);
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

/* ---- Starting and ending ---- */

static gw_status read_settings(gw_client *client, const char *text, gw_error *err)
{
    gw_settings *settings = &client->settings;
    gw_settings_init(settings);
    if (gw_settings_parse(settings, text, err) || gw_settings_finish(settings, &client->log, err))
        return err->status;
    if (!*settings->coordinator)
        return gw_fail(err, GW_ERR_INVALID,
                       "no coordinator is named: start this program with `gradwire run`, or set "
                       "GW_COORDINATOR");
    if (gw_settings_given(settings, "rank"))
        take_rank(client, settings->rank);
    else
        settings->rank = GW_ANY_RANK;
    if (*settings->interface &&
        !gw_interface_endpoints(settings->interface, &(gw_endpoint){0}, 1)) {
        /* No error: GW_INTERFACE may be meant for servers on other hosts. */
        gw_log(
            &client->log, GW_LOG_WARNING,
            "ignoring interface=%s, which does not exist here or has no address; see 'ip address'",
            settings->interface);
        *settings->interface = '\0';
    }
    return GW_OK;
}

static gw_status open_rdma(gw_client *client, gw_error *err)
{
    gw_error *why = &client->trainer.why_tcp;
    const char *barred = gw_tls_bars_rdma(&client->settings);
    bool present = true;
    if (barred && client->settings.transport == GW_TRANSPORT_AUTO) {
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
    if (client->settings.transport == GW_TRANSPORT_RDMA)
        return gw_fail(err, GW_ERR_TRANSPORT,
                       "transport=rdma does not work here: %s; transport=auto would use tcp",
                       err->text);
    gw_error_set(why, present ? GW_ERR_TRANSPORT : GW_OK, "%s", err->text);
    return GW_OK;
}

/* Queue pairs go before the memory that they could touch. */
static void destroy(gw_client *client)
{
    gw_trainer_destroy(&client->trainer);
    gw_devices_stop(client);
    gw_loop_drain(&client->loop);
    gw_net_dialer_close(&client->dialer);
    gw_rdma_iface_close(client->dialer.iface);
    gw_loop_destroy(&client->loop);
    gw_requests_free(client);
    GW_LIST_EACH (tensor, &client->tensors, gw_tensor, link)
        gw_tensor_free(tensor);
    gw_memory_free(client);
    gw_buf_free(&client->sites);
    gw_shared_close(client->shared);
    gw_devices_free(client);
    gw_rdma_close(client->rdma);
    gw_timeline_close(client->timeline);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

void gw_client_stop(gw_client *client)
{
    gw_progress_stop(client);
    destroy(client);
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
    client->loop.spin = client->settings.spin;
    client->interrupter.run = on_interrupt;
    pthread_mutex_init(&client->lock, NULL);
    gw_list_init(&client->tensors);
    gw_list_init(&client->requests);
    gw_list_init(&client->spare_requests);
    gw_net_dialer_init(&client->dialer, &client->loop, &client->settings);
    client->dialer.shm = gw_may_use(&client->settings, GW_TRANSPORT_SHM) &&
                         (client->settings.transport == GW_TRANSPORT_SHM ||
                          client->settings.device_path != GW_DEVICE_DIRECT);
    client->dialer.memory = client->shared = client->dialer.shm ? gw_shared_open() : NULL;
    client->trainer.reserve_lanes = reserve_lanes;
    client->trainer.ranked = on_ranked;
    client->trainer.round_closed = gw_note_round;
    gw_devices_init(client);
    gw_loop_every_tick(&client->loop, &client->ticker);
    *out = client;
    return GW_OK;
}

gw_status gw_connect(const char *settings, gw_client **client)
{
    gw_client *fresh = NULL;
    gw_error err;
    if (!client)
        return gw_refuse(GW_ERR_INVALID, "gw_connect needs a place for the client");
    *client = NULL;
    if (create(settings, &fresh, &err) || !fresh)
        return gw_raise(&err);
    gw_request *request = gw_request_new(fresh, GW_OP_CONNECT, NULL);
    if (!request ||
        gw_timeline_open(fresh->settings.timeline, &fresh->log, &fresh->timeline, &err) ||
        open_rdma(fresh, &err)) {
        destroy(fresh);
        return request ? gw_raise(&err) : GW_ERR_LIMIT;
    }
    gw_trainer_start(&fresh->trainer, &request->op);
    if (gw_progress_start(fresh, &err)) {
        destroy(fresh);
        return gw_raise(&err);
    }
    gw_status status = gw_request_end(request, NULL);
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

static gw_status leave(gw_client *client, gw_op_kind kind, const char *reason)
{
    gw_status status = gw_client_leave(client, kind, reason);
    gw_client_stop(client);
    return status;
}

gw_status gw_close(gw_client *client)
{
    gw_status status = gw_check_client(client, __func__);
    return status ? status : leave(client, GW_OP_CLOSE, "");
}

/* The reason is often gw_last_error() itself, and the caller may print that afterwards. */
void gw_abort(gw_client *client, const char *reason)
{
    gw_error before, why;
    gw_error_set(&before, GW_OK, "%s", gw_last_error());
    gw_error_set(&why, GW_ERR_JOB, "%s", reason && *reason ? reason : "no reason given");
    if (!gw_check_client(client, __func__))
        leave(client, GW_OP_ABORT, why.text);
    gw_set_last_error("%s", before.text);
}

/* ---- The job ---- */

int gw_rank(const gw_client *client)
{
    return client ? (int)client->settings.rank : -1;
}

int gw_trainers(const gw_client *client)
{
    return client ? (int)gw_rank_count(&client->settings) : -1;
}

gw_status gw_barrier(gw_client *client)
{
    gw_status status = gw_check_client(client, __func__);
    return status ? status : gw_request_run(gw_request_new(client, GW_OP_BARRIER, NULL), NULL);
}

gw_status gw_all_reduce(gw_client *client, double *values, size_t count, gw_reduction reduction)
{
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    if ((count && !values) || (unsigned)reduction > GW_REDUCE_MAX)
        return gw_refuse(GW_ERR_INVALID,
                         "gw_all_reduce needs the values, and one of the GW_REDUCE_ constants");
    if (count > GW_MAX_REDUCED)
        return gw_refuse(GW_ERR_LIMIT,
                         "an all-reduce takes at most %d numbers, and this has %zu; declare a "
                         "tensor with rule=average",
                         GW_MAX_REDUCED, count);
    gw_request *request = gw_request_new(client, GW_OP_BARRIER, NULL);
    if (request) {
        request->op.out.data = values;
        request->op.number = count;
        request->op.reduction = reduction;
    }
    return gw_request_run(request, NULL);
}

/* ---- Checkpoints ---- */

gw_status gw_end_iteration(gw_client *client)
{
    gw_status status = gw_check_client(client, __func__);
    return status ? status
                  : gw_request_run(gw_request_new(client, GW_OP_END_ITERATION, NULL), NULL);
}

gw_status gw_set_unsaved(gw_client *client, const char *what)
{
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    if (what && !*what)
        return gw_refuse(GW_ERR_INVALID, "unsaved state needs a name, by which to report its loss");
    gw_request *request = gw_request_new(client, GW_OP_SET_UNSAVED, NULL);
    if (request)
        request->op.text = what;
    return gw_request_run(request, NULL);
}

gw_status gw_save_wanted(gw_client *client, bool *wanted)
{
    uint64_t answer = 0;
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    gw_request *request = gw_request_new(client, GW_OP_SAVE_WANTED, NULL);
    if (!request)
        return GW_ERR_LIMIT;
    gw_progress_lend_thread(request);
    status = gw_request_end(request, &answer);
    *wanted = answer;
    return status;
}

static gw_status start_checkpoint(gw_client *client, const char *directory, gw_request **out,
                                  const char *call)
{
    gw_status status = gw_check_client(client, call);
    char path[PATH_MAX] = "";
    gw_error err;
    if (status)
        return status;
    if (directory && gw_typed_directory(directory, path, &err))
        return gw_raise(&err);
    gw_request *request = gw_request_new(client, GW_OP_SAVE, NULL);
    if (!request)
        return GW_ERR_LIMIT;
    sem_t held;
    sem_init(&held, 0, 0);
    request->held = &held;
    request->op.text = path; /* it is sent before the step is held */
    gw_request_post(request);
    gw_client_await(client, &held);
    sem_destroy(&held);
    *out = request;
    return GW_OK;
}

gw_status gw_checkpoint_start(gw_client *client, const char *directory, gw_request **request)
{
    if (!request)
        return gw_refuse(GW_ERR_INVALID, "gw_checkpoint_start needs a place for the request");
    *request = NULL;
    return start_checkpoint(client, directory, request, __func__);
}

gw_status gw_checkpoint(gw_client *client, const char *directory)
{
    gw_request *request = NULL;
    gw_status status = start_checkpoint(client, directory, &request, __func__);
    return request ? gw_request_end(request, NULL) : status;
}

gw_status gw_attach(gw_client *client, const void *state, size_t bytes)
{
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    if (bytes && !state)
        return gw_refuse(GW_ERR_INVALID, "gw_attach needs the state, not NULL");
    if (bytes > GW_MAX_ATTACHED)
        return gw_refuse(GW_ERR_LIMIT, "attached state may have at most %d bytes, and this has %zu",
                         GW_MAX_ATTACHED, bytes);
    gw_request *request = gw_request_new(client, GW_OP_ATTACH, NULL);
    if (request) {
        request->op.in.data = (void *)state;
        request->op.number = bytes;
    }
    return gw_request_run(request, NULL);
}

gw_status gw_attached(gw_client *client, void *state, size_t capacity, size_t *bytes)
{
    if (!bytes || (capacity && !state))
        return gw_refuse(GW_ERR_INVALID,
                         "gw_attached needs a place for the state and for its size");
    *bytes = 0;
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    const gw_buf *inherited = &client->trainer.inherited; /* fixed since gw_connect() returned */
    *bytes = inherited->size;
    if (inherited->failed)
        return gw_refuse(GW_ERR_LIMIT, "out of memory for the attached state");
    if (inherited->size > capacity)
        return gw_refuse(GW_ERR_LIMIT, "the attached state has %zu bytes, and the buffer %zu",
                         inherited->size, capacity);
    if (inherited->size)
        memcpy(state, inherited->data, inherited->size);
    return GW_OK;
}
