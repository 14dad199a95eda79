/* Borrowing a request's device buffers, and giving them back. */
#include "client/device/state.h"

#include <stdlib.h>

/* ---- Marking the caller's stream ---- */

static gw_status record(gw_chore *wait, gw_error *err)
{
    const gw_driver *driver = wait->unit->driver;
    bool capturing = false;
    int code = driver->capturing ? driver->capturing(wait->stream, &capturing) : 0;
    if (!code && capturing)
        return gw_fail(err, GW_ERR_INVALID,
                       "its stream is capturing a graph, which cannot hold a request; make the "
                       "call outside the capture");
    if (code || (code = driver->event_new(&wait->event)) ||
        (code = driver->event_record(wait->event, wait->stream)))
        return gw_unit_failed(wait->unit, "mark the tensor's stream", code, err);
    return GW_OK;
}

/* The stream may belong to another device than the buffer. */
static gw_status mark(gw_chore *wait, gw_unit *unit, void *stream, gw_error *err)
{
    const gw_driver *driver = unit->driver;
    void *before;
    *wait = (gw_chore){.kind = GW_CHORE_AWAIT,
                       .unit = unit,
                       .context = unit->context,
                       .stream = stream,
                       .thread = pthread_self()};
    int code = driver->stream_context ? driver->stream_context(stream, &wait->context) : 0;
    if (code || (code = driver->enter(wait->context, &before)))
        return gw_fail(
            err, GW_ERR_DEVICE,
            "cannot use its stream on %s: %s; give gw_set_stream() one that still exists",
            unit->name, driver->explain(code).text);
    gw_status status = record(wait, err);
    driver->leave(before);
    return status;
}

static void unmark(gw_chore *wait)
{
    void *before;
    if (!wait->event || wait->unit->driver->enter(wait->context, &before))
        return;
    wait->unit->driver->event_free(wait->event);
    wait->unit->driver->leave(before);
}

/* ---- Taking ---- */

static gw_status check_end(const char *data, size_t bytes, const gw_place *place, gw_error *err)
{
    gw_place end = {0};
    if (place->driver->locate(data + bytes - 1, &end) || end.driver)
        return GW_OK;
    return gw_fail(err, GW_ERR_INVALID,
                   "the device buffer at %p ends before the %zu bytes that it needs",
                   (const void *)data, bytes);
}

static gw_status lend(gw_tensor *tensor, gw_loan *loan, const gw_place *place, gw_error *err)
{
    const gw_loan *first = loan->loans->sides;
    if (check_end(loan->region.base, loan->region.bytes, place, err) ||
        gw_devices_unit(tensor->client, place, &loan->unit, err) ||
        gw_registry_choose(tensor->client, loan, place->managed, false, err))
        return err->status;
    return loan != first && loan->unit == first->unit
               ? GW_OK
               : mark(&loan->wait, loan->unit, tensor->stream, err);
}

static void let_go_of_registrations(gw_loans *loans)
{
    for (size_t i = 0; i < GW_LENGTH(loans->sides); i++)
        if (loans->sides[i].registration)
            loans->sides[i].registration->users--;
}

void gw_loans_cancel(gw_loans *loans)
{
    if (!loans)
        return;
    for (size_t i = 0; i < GW_LENGTH(loans->sides); i++)
        unmark(&loans->sides[i].wait);
    let_go_of_registrations(loans);
    free(loans);
}

static gw_status refuse(const gw_tensor *tensor, const gw_error *err)
{
    return gw_refuse(err->status, "'%s': %s", tensor->handle.spec.name, err->text);
}

gw_status gw_loans_take(gw_tensor *tensor, const void *in, const void *out, size_t bytes,
                        gw_loans **taken)
{
    const void *buffers[] = {in, out};
    gw_place places[2] = {{0}, {0}};
    gw_error err;
    *taken = NULL;
    for (size_t i = 0; i < GW_LENGTH(buffers) && bytes; i++) {
        if (i && in == out)
            places[i] = places[0];
        else if (buffers[i] && gw_locate(buffers[i], &places[i], &err))
            return refuse(tensor, &err);
    }
    if (!places[0].driver && !places[1].driver)
        return GW_OK;
    gw_loans *loans = calloc(1, sizeof *loans);
    if (!loans)
        return gw_refuse(GW_ERR_LIMIT, "out of memory for a request");
    loans->client = tensor->client;
    for (size_t i = 0; i < GW_LENGTH(buffers); i++) {
        gw_loan *loan = &loans->sides[i];
        loan->loans = loans;
        loan->region = (gw_region){.base = (void *)buffers[i], .bytes = bytes, .on_device = true};
        if (places[i].driver && lend(tensor, loan, &places[i], &err)) {
            gw_loans_cancel(loans);
            return refuse(tensor, &err);
        }
    }
    *taken = loans;
    return GW_OK;
}

void gw_loans_give(gw_loans *loans, gw_request *request)
{
    if (!loans)
        return;
    loans->request = request;
    request->loans = loans;
    if (loans->sides[0].unit)
        request->op.in.region = &loans->sides[0].region;
    if (loans->sides[1].unit)
        request->op.out.region = &loans->sides[1].region;
}

/* ---- Returning ---- */

bool gw_loans_return(gw_request *request)
{
    gw_loans *loans = request->loans;
    loans->ending = true;
    if (loans->copies)
        return false;
    let_go_of_registrations(loans);
    loans->request = NULL;
    if (!loans->waits)
        free(loans);
    return true;
}

void gw_loans_copy_ended(gw_loans *loans)
{
    if (!--loans->copies && loans->ending)
        loans->request->op.done(&loans->request->op);
}

/* ---- A few bytes at once ---- */

static gw_status await(const gw_chore *wait, gw_time patience, gw_error *err)
{
    const gw_driver *driver = wait->unit->driver;
    bool reached = false;
    void *before;
    int code = driver->enter(wait->context, &before);
    if (code)
        return gw_unit_failed(wait->unit, "use the context", code, err);
    for (gw_time start = gw_clock(), waited = 0; waited < patience; waited = gw_clock() - start) {
        if ((code = driver->event_reached(wait->event, &reached)) || reached)
            break;
        gw_sleep(GW_MIN(waited / 8, GW_MS));
    }
    driver->leave(before);
    if (code)
        return gw_unit_failed(wait->unit, "wait for the tensor's stream", code, err);
    return reached ? GW_OK
                   : gw_fail(err, GW_ERR_TIMEOUT,
                             "its stream on %s did not finish within step_timeout; %s",
                             wait->unit->name, driver->repair);
}

static gw_status copy_now(gw_tensor *tensor, gw_direction direction, void *to, const void *from,
                          size_t bytes)
{
    gw_client *client = tensor->client;
    gw_chore wait = {0};
    gw_place place;
    gw_unit *unit;
    gw_error err;
    if (gw_locate(direction == GW_TO_HOST ? from : to, &place, &err))
        return refuse(tensor, &err);
    if (!place.driver) {
        memcpy(to, from, bytes);
        return GW_OK;
    }
    bool failed = gw_devices_unit(client, &place, &unit, &err) ||
                  mark(&wait, unit, tensor->stream, &err) ||
                  await(&wait, client->settings.step_timeout, &err) ||
                  gw_unit_copy(unit, direction, to, from, bytes, &err);
    unmark(&wait);
    return failed ? refuse(tensor, &err) : GW_OK;
}

gw_status gw_copy_from_user(gw_tensor *tensor, void *to, const void *from, size_t bytes)
{
    return copy_now(tensor, GW_TO_HOST, to, from, bytes);
}

gw_status gw_copy_to_user(gw_tensor *tensor, void *to, const void *from, size_t bytes)
{
    return copy_now(tensor, GW_TO_DEVICE, to, from, bytes);
}
