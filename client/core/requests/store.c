#include "client/core/requests/store.h"

#include <math.h>

#include "client/core/transfer/result.h"
#include "client/core/transfer/send.h"

static void start(gw_handle *tensor, gw_store_phase phase)
{

    tensor->store_phase = phase;
    gw_transfer_start(tensor, GW_STORING);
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

/*
 * In the first phase nothing is sent here: the request for the lock is repeated, and may be
 * refused.
 */
void gw_store_relock(const gw_handle *tensor, gw_trainer_lane *lane)
{
    if (tensor->state != GW_STORING || tensor->store_phase == GW_STORE_LOCK ||
        (tensor->store_outcome && tensor->store_outcome != GW_ERR_NONFINITE))
        return;
    gw_msg msg = gw_store_request(tensor);
    msg.store.phase = GW_STORE_LOCK;
    gw_conn_send(lane->conn, &msg);
}

/*
 * The new mean's norm replaces the staged one. If it is not finite, the unlock tells every engine.
 */
static void note_replacement(gw_handle *tensor)
{
    tensor->norm = gw_squares_root(&tensor->squares);
    if (!isfinite(tensor->norm))
        tensor->store_outcome = GW_ERR_NONFINITE;
}

static void note_outcome(gw_handle *tensor)
{
    gw_status outcome = tensor->store_outcome;
    bool reports_nonfinite = tensor->spec.options.nonfinite == GW_NONFINITE_ERROR;
    if (outcome && (outcome != GW_ERR_NONFINITE || reports_nonfinite))
        gw_result_note_failure(tensor, outcome, 0, "");
}

bool gw_store_phase_done(gw_handle *tensor)
{
    if (tensor->store_phase == GW_STORE_LOCK) {
        tensor->squares = (gw_squares){0};
        start(tensor, tensor->store_outcome ? GW_STORE_UNLOCK : GW_STORE_WRITE);
    } else if (tensor->store_phase == GW_STORE_WRITE) {
        if (replaces_mean(tensor) && !tensor->store_outcome)
            note_replacement(tensor);
        start(tensor, GW_STORE_UNLOCK);
    } else if (tensor->store_outcome == GW_ERR_BUSY) {
        lock(tensor); /* a snapshot was in the way, and has been taken by now */
    } else {
        note_outcome(tensor);
        return true;
    }
    return false;
}
