/*
 * Writing a dense tensor's values or state, or replacing its staged mean. The trainer locks the
 * tensor on every engine, writes only if it has got every lock, and unlocks. All engines thus put
 * the write on the same side of a checkpoint, or of the end of a staged step.
 */
#include "client/core/state.h"

#include <math.h>

static void start(gw_handle *tensor, gw_store_phase phase)
{
    tensor->stage = GW_STORING;
    tensor->store_phase = phase;
    gw_parts_start(tensor);
}

static bool replaces_mean(const gw_handle *tensor)
{
    return gw_running(tensor)->plane == GW_PLANE_MEAN;
}

static void lock(gw_handle *tensor)
{
    tensor->store_outcome = GW_OK;
    start(tensor, GW_STORE_LOCK);
}

void gw_store_start(gw_handle *tensor)
{
    if (replaces_mean(tensor))
        gw_running(tensor)->number = ++tensor->replacements;
    lock(tensor);
}

gw_msg gw_store_request(const gw_handle *tensor)
{
    const gw_op *op = gw_running(tensor);
    bool supplies = tensor->stage == GW_SUPPLYING;
    return (gw_msg){.type = GW_MSG_STORE,
                    .transfer = {.tensor = tensor->id,
                                 .op = op->id,
                                 .step = tensor->next,
                                 .phase = supplies ? GW_STORE_WRITE : tensor->store_phase,
                                 .plane = op->plane,
                                 .attempt = supplies ? tensor->attempt : 0,
                                 .lease = op->lease,
                                 .detail = op->number,
                                 .staged = tensor->staged,
                                 .keeps_master = op->keeps_master,
                                 .status = tensor->store_outcome}};
}

/* An engine that is yet to be asked for the lock again may still refuse it. */
void gw_store_relock(const gw_handle *tensor, gw_trainer_lane *lane)
{
    if (tensor->stage != GW_STORING || tensor->store_phase == GW_STORE_LOCK ||
        (tensor->store_outcome && tensor->store_outcome != GW_ERR_NONFINITE))
        return;
    gw_msg msg = gw_store_request(tensor);
    msg.transfer.phase = GW_STORE_LOCK;
    gw_conn_send(lane->conn, &msg);
}

/* The replacement's norm stands for the staged one. Every engine must hear if it is not finite. */
static void note_replacement(gw_handle *tensor)
{
    tensor->norm = gw_squares_root(&tensor->squares);
    if (!isfinite(tensor->norm))
        tensor->store_outcome = GW_ERR_NONFINITE;
}

static void finish(gw_handle *tensor)
{
    gw_status outcome = tensor->store_outcome;
    bool reports_nonfinite = tensor->spec.options.nonfinite == GW_NONFINITE_ERROR;
    if (outcome && (outcome != GW_ERR_NONFINITE || reports_nonfinite))
        gw_handle_note_failure(tensor, outcome, 0, "");
    gw_handle_finish(tensor, NULL);
}

void gw_store_phase_done(gw_handle *tensor)
{
    if (tensor->store_phase == GW_STORE_LOCK) {
        tensor->squares = (gw_squares){0};
        start(tensor, tensor->store_outcome ? GW_STORE_UNLOCK : GW_STORE_WRITE);
    } else if (tensor->store_phase == GW_STORE_WRITE) {
        if (replaces_mean(tensor) && !tensor->store_outcome)
            note_replacement(tensor);
        start(tensor, GW_STORE_UNLOCK);
    } else if (tensor->store_outcome == GW_ERR_BUSY) { /* the checkpoint has been cut by now */
        lock(tensor);
    } else {
        finish(tensor);
    }
}
