/*
 * A request on device buffers waits here until the work that was on its stream has ended, and its
 * gradient has been searched for NaNs if that takes a copy. Later requests on its tensor wait
 * behind it, and so does whatever concerns the whole job.
 */
#include "client/device/state.h"

#include <stdlib.h>

#include "client/core/base/scan.h"
#include "client/core/connections/leave.h"

static gw_request *first_gated(const gw_devices *devices)
{
    return GW_OWNER(devices->gated.next, gw_request, gated);
}

static bool waits(const gw_request *request)
{
    return request->loans && request->loans->waits;
}

static void pass(gw_request *request)
{
    gw_loans *loans = request->loans;
    gw_list_remove(&request->gated);
    for (size_t i = 0; loans && i < GW_LENGTH(loans->sides); i++)
        loans->sides[i].wait.abandoned = true;
    gw_trainer_submit(&request->client->trainer, &request->op);
}

/* A trainer that is leaving has no lanes, so its requests only fail. */
static void review(gw_client *client)
{
    gw_devices *devices = &client->devices;
    uint64_t stamp = ++devices->reviews;
    if (devices->failure.status)
        gw_trainer_give_up(&client->trainer, &devices->failure);
    GW_LIST_EACH (request, &devices->gated, gw_request, gated) {
        gw_tensor *tensor = request->tensor;
        bool ready =
            tensor ? !waits(request) && tensor->gated_in != stamp : request == first_gated(devices);
        if (ready || client->trainer.leaving)
            pass(request);
        else if (tensor)
            tensor->gated_in = stamp;
        else
            break;
    }
}

static void on_review(gw_task *task)
{
    review(GW_OWNER(task, gw_client, devices.reviewer));
}

void gw_devices_fail(gw_client *client, const gw_error *why)
{
    if (!client->devices.failure.status && !client->trainer.leaving)
        client->devices.failure = *why;
    gw_loop_defer(&client->loop, &client->devices.reviewer);
}

static void on_scanned(gw_task *task)
{
    gw_loans *loans = GW_OWNER(task, gw_loans, scan.done);
    gw_op *op = &loans->request->op;
    gw_error err;
    if (loans->scan.code) {
        gw_unit_failed(loans->scan.unit, "copy a buffer to the host", loans->scan.code, &err);
        gw_devices_fail(loans->client, &err);
    }
    op->scanned = true;
    op->refused_at = loans->scan.found;
    op->refused = loans->scan.found < op->tensor->layout.elements;
    free(loans->scan.to);
    loans->waits--;
    gw_loop_defer(&loans->client->loop, &loans->client->devices.reviewer);
    gw_loans_copy_ended(loans);
}

static void start_scan(gw_loans *loans)
{
    const gw_loan *gradient = loans->sides;
    loans->scan = (gw_chore){.done.run = on_scanned,
                             .kind = GW_CHORE_SCAN,
                             .unit = gradient->unit,
                             .context = gradient->unit->context,
                             .to = malloc(GW_SCANNED_BYTES),
                             .from = gradient->region.base,
                             .bytes = gradient->region.bytes,
                             .dtype = loans->request->op.tensor->spec.dtype};
    if (!loans->scan.to) {
        gw_devices_fail(loans->client, &(gw_error){GW_ERR_LIMIT, "out of memory for staging"});
        return;
    }
    loans->waits++;
    loans->copies++;
    gw_copier_add(&loans->client->devices.copier, &loans->scan);
}

static void on_reached(gw_task *task)
{
    gw_loan *loan = GW_OWNER(task, gw_loan, wait.done);
    gw_loans *loans = loan->loans;
    gw_error err;
    if (loan->wait.code) {
        gw_unit_failed(loan->unit, "wait for a tensor's stream", loan->wait.code, &err);
        gw_devices_fail(loans->client, &err);
    } else if (loan == loans->sides && !loan->wait.abandoned &&
               gw_scan_needs_copy(&loans->request->op)) {
        start_scan(loans);
    }
    gw_loop_defer(&loans->client->loop, &loans->client->devices.reviewer);
    if (!--loans->waits && !loans->request)
        free(loans);
}

static void start_waits(gw_loans *loans)
{
    loans->since = loans->client->loop.now;
    for (gw_loan *loan = loans->sides; loan < loans->sides + GW_LENGTH(loans->sides); loan++) {
        if (loan->unit)
            gw_paths_note_loan(loan);
        if (!loan->wait.event)
            continue;
        loans->waits++;
        loan->wait.done.run = on_reached;
        gw_copier_add(&loans->client->devices.copier, &loan->wait);
    }
}

void gw_gate_submit(gw_request *request)
{
    gw_client *client = request->client;
    bool open = gw_list_empty(&client->devices.gated);
    if (request->loans)
        start_waits(request->loans);
    if ((open && !request->loans) || request->op.kind == GW_OP_ABORT)
        pass(request);
    else
        gw_list_add(&client->devices.gated, &request->gated);
    if (!gw_list_empty(&client->devices.gated))
        gw_loop_defer(&client->loop, &client->devices.reviewer);
}

/* The first request has waited longest. */
void gw_gate_tick(gw_client *client)
{
    gw_devices *devices = &client->devices;
    gw_error err;
    if (gw_list_empty(&devices->gated))
        return;
    const gw_request *oldest = first_gated(devices);
    if (waits(oldest) && client->loop.now - oldest->loans->since > client->settings.step_timeout) {
        const gw_loan *sides = oldest->loans->sides;
        const gw_unit *unit = sides[0].unit ? sides[0].unit : sides[1].unit;
        gw_error_set(&err, GW_ERR_TIMEOUT,
                     "the stream of '%s' on %s did not finish within step_timeout; %s",
                     oldest->tensor->handle.spec.name, unit->name, unit->driver->repair);
        gw_devices_fail(client, &err);
    }
    review(client);
}

void gw_gate_init(gw_devices *devices)
{
    gw_list_init(&devices->gated);
    devices->reviewer.run = on_review;
}
