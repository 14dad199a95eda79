#include "client/device/request.h"

#include <stdlib.h>

#include "client/device/loader.h"

/* ---- Recording an event on the caller's stream ---- */

static gw_status record(gw_copier_job *wait, gw_error *err)
{
    const gw_driver *driver = wait->device->driver;
    bool capturing = false;
    int code = driver->capturing ? driver->capturing(wait->stream, &capturing) : 0;
    if (!code && capturing)
        return gw_fail(err, GW_ERR_INVALID,
                       "its stream is capturing a graph, which cannot hold a request; make the "
                       "call outside the capture");
    if (code || (code = driver->event_new(&wait->event)) ||
        (code = driver->event_record(wait->event, wait->stream)))
        return gw_device_failed(wait->device, "mark the tensor's stream", code, err);
    return GW_OK;
}

/*
 * Makes `wait` a job that waits for the work now on the stream, which may belong to another device
 * than the buffer.
 */
static gw_status mark(gw_copier_job *wait, gw_device_context *device, void *stream, gw_error *err)
{
    const gw_driver *driver = device->driver;
    void *before;
    *wait = (gw_copier_job){.kind = GW_JOB_AWAIT,
                            .device = device,
                            .context = device->context,
                            .stream = stream,
                            .thread = pthread_self()};
    int code = driver->stream_context ? driver->stream_context(stream, &wait->context) : 0;
    if (code || (code = driver->enter(wait->context, &before)))
        return gw_fail(
            err, GW_ERR_DEVICE,
            "cannot use its stream on %s: %s; give gw_set_stream() one that still exists",
            device->name, driver->explain(code).text);
    gw_status status = record(wait, err);
    driver->leave(before);
    return status;
}

static void unmark(gw_copier_job *wait)
{
    void *before;
    if (!wait->event || wait->device->driver->enter(wait->context, &before))
        return;
    wait->device->driver->event_free(wait->event);
    wait->device->driver->leave(before);
}

/* ---- Making ---- */

static gw_status check_end(const char *data, size_t bytes, const gw_place *place, gw_error *err)
{
    gw_place end = {0};
    if (place->driver->locate(data + bytes - 1, &end) || end.driver)
        return GW_OK;
    return gw_fail(err, GW_ERR_INVALID,
                   "the device buffer at %p ends before the %zu bytes that it needs",
                   (const void *)data, bytes);
}

static gw_status prepare(gw_device_buffer *buffer, const gw_place *place, void *stream,
                         gw_error *err)
{
    gw_device_pool *pool = buffer->request->pool;
    const gw_device_buffer *first = buffer->request->sides;
    if (check_end(buffer->region.base, buffer->region.bytes, place, err) ||
        gw_device_pool_get(pool, place, &buffer->device, err) ||
        gw_registry_choose(pool, buffer, place->managed, false, err))
        return err->status;
    bool shares_event = buffer != first && buffer->device == first->device;
    return shares_event ? GW_OK : mark(&buffer->wait, buffer->device, stream, err);
}

static void release_registrations(gw_device_request *request)
{
    for (size_t i = 0; i < GW_LENGTH(request->sides); i++)
        gw_registry_release(&request->sides[i]);
}

void gw_device_request_cancel(gw_device_request *request)
{
    if (!request)
        return;
    for (size_t i = 0; i < GW_LENGTH(request->sides); i++)
        unmark(&request->sides[i].wait);
    release_registrations(request);
    free(request);
}

gw_status gw_device_request_new(gw_device_pool *pool, void *stream, const void *in, const void *out,
                                size_t bytes, gw_device_request **made, gw_error *err)
{
    const void *addresses[] = {in, out};
    gw_place places[2] = {{0}, {0}};
    *made = NULL;
    for (size_t i = 0; i < GW_LENGTH(addresses) && bytes; i++) {
        if (i && in == out)
            places[i] = places[0];
        else if (addresses[i] && gw_locate(addresses[i], &places[i], err))
            return err->status;
    }
    if (!places[0].driver && !places[1].driver)
        return GW_OK;
    gw_device_request *request = calloc(1, sizeof *request);
    if (!request)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for a request");
    request->pool = pool;
    for (size_t i = 0; i < GW_LENGTH(addresses); i++) {
        gw_device_buffer *buffer = &request->sides[i];
        buffer->request = request;
        buffer->region =
            (gw_region){.base = (void *)addresses[i], .bytes = bytes, .on_device = true};
        if (places[i].driver && prepare(buffer, &places[i], stream, err)) {
            gw_device_request_cancel(request);
            return err->status;
        }
    }
    *made = request;
    return GW_OK;
}

void gw_device_request_bind(gw_device_request *request, gw_op *op)
{
    request->op = op;
    if (request->sides[0].device)
        op->in.region = &request->sides[0].region;
    if (request->sides[1].device)
        op->out.region = &request->sides[1].region;
}

/* ---- Ending ---- */

/* If a wait for the stream is still with the copier, the end of that frees the request. */
bool gw_device_request_end(gw_device_request *request)
{
    request->ending = true;
    if (request->copies)
        return false;
    release_registrations(request);
    request->op = NULL;
    if (!request->waits)
        free(request);
    return true;
}

void gw_device_request_copy_ended(gw_device_request *request)
{
    GW_ASSERT(request->copies > 0);
    if (!--request->copies && request->ending)
        request->op->done(request->op);
}

/* ---- A few bytes at once ---- */

static gw_status await(const gw_copier_job *wait, gw_time patience, gw_error *err)
{
    const gw_driver *driver = wait->device->driver;
    bool reached = false;
    void *before;
    int code = driver->enter(wait->context, &before);
    if (code)
        return gw_device_failed(wait->device, "use the context", code, err);
    for (gw_time start = gw_clock(), waited = 0; waited < patience; waited = gw_clock() - start) {
        if ((code = driver->event_reached(wait->event, &reached)) || reached)
            break;
        gw_sleep(GW_MIN(waited / 8, GW_MS));
    }
    driver->leave(before);
    if (code)
        return gw_device_failed(wait->device, "wait for the tensor's stream", code, err);
    return reached ? GW_OK
                   : gw_fail(err, GW_ERR_TIMEOUT,
                             "its stream on %s did not finish within step_timeout; %s",
                             wait->device->name, driver->repair);
}

gw_status gw_device_copy_now(gw_device_pool *pool, void *stream, gw_direction direction, void *to,
                             const void *from, size_t bytes, gw_error *err)
{
    gw_copier_job wait = {0};
    gw_place place;
    gw_device_context *device;
    if (gw_locate(direction == GW_TO_HOST ? from : to, &place, err))
        return err->status;
    if (!place.driver) {
        memcpy(to, from, bytes);
        return GW_OK;
    }
    bool failed = gw_device_pool_get(pool, &place, &device, err) ||
                  mark(&wait, device, stream, err) ||
                  await(&wait, pool->env.settings->job.step_timeout, err) ||
                  gw_device_copy(device, direction, to, from, bytes, err);
    unmark(&wait);
    return failed ? err->status : GW_OK;
}
