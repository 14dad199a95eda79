#include "client/runtime/requests.h"

#include <stdlib.h>

#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/progress.h"
#include "client/runtime/semaphore.h"
#include "client/runtime/tensor.h"
#include "client/runtime/tracing.h"

static bool is_push(gw_op_kind kind)
{
    return kind == GW_OP_PUSH || kind == GW_OP_EXCHANGE;
}

static void on_snapshot(gw_op *op)
{
    gw_request *request = GW_OWNER(op, gw_request, op);
    sem_t *taken = request->snapshot_taken;
    request->snapshot_taken = NULL;
    if (taken)
        sem_post(taken);
}

static void announce_end(gw_task *task)
{
    gw_request *request = GW_OWNER(task, gw_request, task);
    on_snapshot(&request->op);
    sem_post(&request->ended);
}

/* Lets go of the buffers and the tensor before the caller can learn of the end. */
static void on_done(gw_op *op)
{
    gw_request *request = GW_OWNER(op, gw_request, op);
    gw_client *client = request->client;
    if (request->ordered.on_device && !gw_device_request_end(request->ordered.on_device))
        return;
    gw_trace_end(client->timeline, op);
    if (client->trainer.failure.status) /* an engine may still read a zero-copy gradient */
        gw_shared_detach(client->shared);
    client->progress.unfinished -= op->kind != GW_OP_CONNECT;
    pthread_mutex_lock(&client->lock);
    if (request->tensor) {
        request->tensor->handle.pushes_made -= is_push(op->kind);
        request->tensor->base = request->tensor->handle.base.hyper;
        request->tensor->users--;
    }
    for (size_t i = 0; i < GW_LENGTH(request->pinned); i++)
        gw_memory_return(request->pinned[i]);
    pthread_mutex_unlock(&client->lock);
    /* The program may exit when it hears of a halt, so the loop first sends what is queued. */
    request->task.run = announce_end;
    if (client->trainer.halted)
        gw_loop_defer(&client->loop, &request->task);
    else
        announce_end(&request->task);
}

static void on_posted(gw_task *task)
{
    gw_request *request = GW_OWNER(task, gw_request, task);
    gw_trace_begin(request->client->timeline, &request->op);
    request->client->progress.unfinished++;
    gw_ordering_submit(&request->client->devices.ordering, &request->ordered);
}

gw_request *gw_request_new(gw_client *client, gw_op_kind kind, gw_tensor *tensor)
{
    pthread_mutex_lock(&client->lock);
    gw_link *spare = gw_list_pop(&client->spare_requests);
    gw_request *request = spare ? GW_OWNER(spare, gw_request, link) : malloc(sizeof *request);
    if (request) {
        *request = (gw_request){
            .op = {.kind = kind, .done = on_done, .snapshot_taken = on_snapshot},
            .client = client,
            .tensor = tensor,
            .ordered = {.op = &request->op, .mark = tensor ? &tensor->ordering_mark : NULL},
            .task.run = on_posted};
        sem_init(&request->ended, 0, 0);
        gw_list_add(&client->requests, &request->link);
    }
    if (request && tensor) {
        tensor->users++;
        tensor->handle.pushes_made += is_push(kind);
        request->op.tensor = &tensor->handle;
        request->op.hyper = tensor->options.hyper;
        request->op.tuned = tensor->tuned;
    }
    pthread_mutex_unlock(&client->lock);
    if (!request)
        gw_set_last_error("out of memory for a request");
    return request;
}

void gw_request_set_devices(gw_request *request, gw_device_request *on_device)
{
    request->ordered.on_device = on_device;
    if (on_device)
        gw_device_request_bind(on_device, &request->op);
}

void gw_request_post(gw_request *request)
{
    gw_progress_post(&request->client->progress, &request->task);
}

void gw_request_run_inline(gw_request *request)
{
    gw_progress_run_inline(&request->client->progress, &request->task, &request->ended);
}

gw_status gw_request_collect(gw_request *request)
{
    gw_client *client = request->client;
    gw_status status = request->op.status;
    if (status)
        gw_set_last_error("%s", request->op.failure ? request->op.failure : gw_status_text(status));
    free(request->op.failure);
    sem_destroy(&request->ended);
    pthread_mutex_lock(&client->lock);
    gw_list_remove(&request->link);
    gw_list_add(&client->spare_requests, &request->link);
    pthread_mutex_unlock(&client->lock);
    return status;
}

static _Thread_local bool (*interrupt_check)(void *context);

static _Thread_local void *interrupt_context;

void gw_set_interrupt(bool (*check)(void *context), void *context)
{
    interrupt_check = check;
    interrupt_context = context;
}

void gw_client_await(gw_client *client, sem_t *semaphore)
{
    for (bool interrupted = false;
         !gw_semaphore_wait(semaphore, interrupt_check ? GW_TICK : 60 * GW_SECOND);) {
        if (interrupted || !interrupt_check || !interrupt_check(interrupt_context))
            continue;
        interrupted = true;
        if (!atomic_exchange(&client->interrupted, true))
            gw_progress_post(&client->progress, &client->interrupter);
    }
}

gw_status gw_request_end(gw_request *request, uint64_t *number)
{
    request->op.awaited = request->op.blocked = true;
    gw_client_await(request->client, &request->ended);
    if (number)
        *number = request->op.number;
    return gw_request_collect(request);
}

/* Whether the request will end so soon that its caller had better run the event loop itself. */
static bool is_brief(const gw_request *request)
{
    gw_op_kind kind = request->op.kind;
    if (kind == GW_OP_END_ITERATION || kind == GW_OP_SET_UNSAVED)
        return true;
    return (kind == GW_OP_PUSH || kind == GW_OP_PULL || kind == GW_OP_EXCHANGE) &&
           !request->ordered.on_device &&
           (request->tensor->handle.layout.chunks == 1 || request->tensor->handle.spec.sparse);
}

gw_status gw_request_run(gw_request *request, gw_request **out)
{
    if (!request)
        return GW_ERR_LIMIT;
    request->op.awaited = request->op.blocked = !out;
    if (!out && is_brief(request))
        gw_request_run_inline(request);
    else
        gw_request_post(request);
    if (!out)
        return gw_request_end(request, NULL);
    *out = request;
    return GW_OK;
}

void gw_requests_free(gw_client *client)
{
    while (!gw_list_empty(&client->requests)) {
        gw_request *request = GW_OWNER(gw_list_pop(&client->requests), gw_request, link);
        free(request->op.failure);
        free(request);
    }
    for (gw_link *link; (link = gw_list_pop(&client->spare_requests));)
        free(GW_OWNER(link, gw_request, link));
}
