#include "client/device/ordering.h"

#include <stdlib.h>

#include "client/core/base/scan.h"
#include "client/core/connections/leave.h"
#include "client/core/trainer.h"

static gw_ordered_op *oldest(const gw_ordering *ordering)
{
    return GW_OWNER(ordering->waiting.next, gw_ordered_op, link);
}

static bool waits(const gw_ordered_op *entry)
{
    return entry->on_device && entry->on_device->waits;
}

static void submit(gw_ordering *ordering, gw_ordered_op *entry)
{
    gw_device_request *request = entry->on_device;
    gw_list_remove(&entry->link);
    for (size_t i = 0; request && i < GW_LENGTH(request->sides); i++)
        request->sides[i].wait.abandoned = true;
    gw_trainer_submit(ordering->pool->env.trainer, entry->op);
}

/*
 * Submits the requests that wait for nothing. Setting a tensor's `mark` to this pass holds back its
 * later requests, and a request on no tensor goes only when it is the oldest.
 *
 * A device's failure is reported first, so that no request begins whose wait has failed. A trainer
 * that is leaving has no lanes and only fails requests, so it is given them all.
 */
static void submit_ready(gw_ordering *ordering)
{
    uint64_t pass = ++ordering->pass;
    gw_device_pool_report(ordering->pool);
    GW_LIST_EACH (entry, &ordering->waiting, gw_ordered_op, link) {
        bool ready =
            entry->mark ? !waits(entry) && *entry->mark != pass : entry == oldest(ordering);
        if (ready || gw_trainer_is_leaving(ordering->pool->env.trainer))
            submit(ordering, entry);
        else if (entry->mark)
            *entry->mark = pass;
        else
            break;
    }
}

static void on_task(gw_task *task)
{
    submit_ready(GW_OWNER(task, gw_ordering, task));
}

/* ---- Waiting for the stream and the scan ---- */

static void on_scanned(gw_task *task)
{
    gw_device_request *request = GW_OWNER(task, gw_device_request, scan.done);
    gw_op *op = request->op;
    gw_error err;
    if (request->scan.code) {
        gw_device_failed(request->scan.device, "copy a buffer to the host", request->scan.code,
                         &err);
        gw_device_pool_fail(request->pool, &err);
    }
    op->scanned = true;
    op->refused_at = request->scan.found;
    op->refused = request->scan.found < op->tensor->layout.elements;
    free(request->scan.to);
    request->waits--;
    gw_loop_defer(request->pool->env.loop, request->waited);
    gw_device_request_copy_ended(request);
}

static void start_scan(gw_device_request *request)
{
    const gw_device_buffer *gradient = request->sides;
    request->scan = (gw_copier_job){.done.run = on_scanned,
                                    .kind = GW_JOB_SCAN,
                                    .device = gradient->device,
                                    .context = gradient->device->context,
                                    .to = malloc(GW_SCANNED_BYTES),
                                    .from = gradient->region.base,
                                    .bytes = gradient->region.bytes,
                                    .dtype = request->op->tensor->spec.dtype};
    if (!request->scan.to) {
        gw_device_pool_fail(request->pool, &(gw_error){.status = GW_ERR_LIMIT,
                                                       .text = "out of memory for staging"});
        return;
    }
    request->waits++;
    request->copies++;
    gw_copier_add(&request->pool->copier, &request->scan);
}

static void on_reached(gw_task *task)
{
    gw_device_buffer *buffer = GW_OWNER(task, gw_device_buffer, wait.done);
    gw_device_request *request = buffer->request;
    gw_error err;
    if (buffer->wait.code) {
        gw_device_failed(buffer->device, "wait for a tensor's stream", buffer->wait.code, &err);
        gw_device_pool_fail(request->pool, &err);
    } else if (buffer == request->sides && !buffer->wait.abandoned &&
               gw_scan_needs_copy(request->op)) {
        start_scan(request);
    }
    gw_loop_defer(request->pool->env.loop, request->waited);
    if (!--request->waits && !request->op)
        free(request);
}

static void start_waits(gw_ordering *ordering, gw_device_request *request)
{
    request->since = request->pool->env.loop->now;
    request->waited = &ordering->task;
    for (gw_device_buffer *buffer = request->sides;
         buffer < request->sides + GW_LENGTH(request->sides); buffer++) {
        if (buffer->device)
            gw_paths_note(ordering->paths, buffer->device, buffer->path, buffer->reason);
        if (!buffer->wait.event)
            continue;
        request->waits++;
        buffer->wait.done.run = on_reached;
        gw_copier_add(&request->pool->copier, &buffer->wait);
    }
}

/* ---- The queue ---- */

void gw_ordering_submit(gw_ordering *ordering, gw_ordered_op *entry)
{
    if (entry->on_device)
        start_waits(ordering, entry->on_device);
    if ((gw_list_empty(&ordering->waiting) && !entry->on_device) || entry->op->kind == GW_OP_ABORT)
        submit(ordering, entry);
    else
        gw_list_add(&ordering->waiting, &entry->link);
    if (!gw_list_empty(&ordering->waiting))
        gw_loop_defer(ordering->pool->env.loop, &ordering->task);
}

static void check_timeout(gw_device_pool *pool, const gw_device_request *request)
{
    const gw_device_context *device = request->sides[request->sides[0].device ? 0 : 1].device;
    gw_error err;
    if (pool->env.loop->now - request->since <= pool->env.settings->job.step_timeout)
        return;
    gw_error_set(&err, GW_ERR_TIMEOUT,
                 "the stream of '%s' on %s did not finish within step_timeout; %s",
                 request->op->tensor->spec.name, device->name, device->driver->repair);
    gw_device_pool_fail(pool, &err);
}

void gw_ordering_tick(gw_ordering *ordering)
{
    if (gw_list_empty(&ordering->waiting))
        return;
    if (waits(oldest(ordering)))
        check_timeout(ordering->pool, oldest(ordering)->on_device);
    submit_ready(ordering);
}

void gw_ordering_init(gw_ordering *ordering, gw_device_pool *pool, gw_device_paths *paths)
{
    *ordering = (gw_ordering){.pool = pool, .paths = paths, .task.run = on_task};
    gw_list_init(&ordering->waiting);
}
