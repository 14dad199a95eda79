/* Handing requests to the progress thread, and waiting for them. */
#include "client/runtime/client.h"

#include <stdlib.h>

static bool is_push(gw_op_kind kind)
{
    return kind == GW_OP_PUSH || kind == GW_OP_EXCHANGE;
}

static void on_held(gw_op *op)
{
    gw_request *request = GW_OWNER(op, gw_request, op);
    sem_t *held = request->held;
    request->held = NULL;
    if (held)
        sem_post(held);
}

static void announce_end(gw_task *task)
{
    gw_request *request = GW_OWNER(task, gw_request, task);
    on_held(&request->op);
    sem_post(&request->ended);
}

/* The buffers and the tensor are let go before the caller can learn of the end. */
static void on_done(gw_op *op)
{
    gw_request *request = GW_OWNER(op, gw_request, op);
    gw_client *client = request->client;
    if (request->loans && !gw_loans_return(request))
        return;
    gw_trace_end(request);
    if (client->trainer.failure.status) /* a server that has yet to hear may read a gradient */
        gw_shared_detach(client->shared);
    client->progress.unfinished -= op->kind != GW_OP_CONNECT;
    pthread_mutex_lock(&client->lock);
    if (request->tensor) {
        request->tensor->handle.pushes_made -= is_push(op->kind);
        request->tensor->base = request->tensor->handle.base.hyper;
        request->tensor->users--;
    }
    for (size_t i = 0; i < GW_LENGTH(request->pinned); i++)
        if (request->pinned[i])
            request->pinned[i]->users--;
    pthread_mutex_unlock(&client->lock);
    /* The program may exit at the news of a failure, so what is due to the coordinator goes first.
     */
    request->task.run = announce_end;
    if (client->trainer.halted)
        gw_loop_defer(&client->loop, &request->task);
    else
        announce_end(&request->task);
}

static void on_posted(gw_task *task)
{
    gw_request *request = GW_OWNER(task, gw_request, task);
    gw_trace_begin(request);
    request->client->progress.unfinished++;
    gw_gate_submit(request);
}

gw_request *gw_request_new(gw_client *client, gw_op_kind kind, gw_tensor *tensor)
{
    pthread_mutex_lock(&client->lock);
    gw_link *spare = gw_list_pop(&client->spare_requests);
    gw_request *request = spare ? GW_OWNER(spare, gw_request, link) : malloc(sizeof *request);
    if (request) {
        *request = (gw_request){.op = {.kind = kind, .done = on_done, .held = on_held},
                                .client = client,
                                .tensor = tensor,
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

void gw_request_post(gw_request *request)
{
    gw_progress_post(request->client, &request->task);
}

static gw_status collect(gw_request *request)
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
            gw_progress_post(client, &client->interrupter);
    }
}

gw_status gw_request_end(gw_request *request, uint64_t *number)
{
    request->op.awaited = request->op.blocked = true;
    gw_client_await(request->client, &request->ended);
    if (number)
        *number = request->op.number;
    return collect(request);
}

static bool is_brief(const gw_request *request)
{
    gw_op_kind kind = request->op.kind;
    if (kind == GW_OP_END_ITERATION || kind == GW_OP_SET_UNSAVED)
        return true;
    return (kind == GW_OP_PUSH || kind == GW_OP_PULL || kind == GW_OP_EXCHANGE) &&
           !request->loans &&
           (request->tensor->handle.layout.chunks == 1 || request->tensor->handle.spec.sparse);
}

gw_status gw_request_run(gw_request *request, gw_request **out)
{
    if (!request)
        return GW_ERR_LIMIT;
    request->op.awaited = request->op.blocked = !out;
    if (!out && is_brief(request))
        gw_progress_lend_thread(request);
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

gw_status gw_wait(gw_request *request)
{
    gw_status status = gw_check_client(request ? request->client : NULL, __func__);
    return status || !request ? status : gw_request_end(request, NULL);
}

static gw_status wait_for(gw_request *request, double seconds, bool *done, const char *call)
{
    if (!request || !done)
        return gw_refuse(GW_ERR_INVALID,
                         "%s needs a request, and a place to say whether it is done", call);
    *done = false;
    gw_status status = gw_check_client(request->client, call);
    if (status)
        return status;
    if (!(seconds >= 0))
        return gw_refuse(GW_ERR_INVALID, "%s cannot wait for %g seconds", call, seconds);
    request->op.awaited = true;
    *done = sem_trywait(&request->ended) == 0 ||
            (seconds > 0 &&
             gw_semaphore_wait(&request->ended, (gw_time)(GW_MIN(seconds, 1e9) * GW_SECOND)));
    return *done ? collect(request) : GW_OK;
}

gw_status gw_wait_for(gw_request *request, double seconds, bool *done)
{
    return wait_for(request, seconds, done, __func__);
}

gw_status gw_test(gw_request *request, bool *done)
{
    return wait_for(request, 0, done, __func__);
}
