#include "client/core/reroute.h"

#include <stdlib.h>

#include "client/core/base/scan.h"
#include "client/core/connections/dial.h"
#include "client/core/connections/parts.h"
#include "client/core/requests/store.h"
#include "client/core/transfer/send.h"

/* Forgets only those results that the engines will report again. */
static void start_over(gw_handle *tensor)
{
    if (tensor->state == GW_IDLE || tensor->state == GW_ASKING ||
        tensor->state == GW_AWAITING_GROUP || tensor->state == GW_OPENING_WRITE ||
        tensor->state == GW_CLOSING_WRITE)
        return;
    if (tensor->result.status == GW_ERR_LATE)
        tensor->result.status = GW_OK;
    tensor->result.missed = 0;
    if (tensor->state == GW_STAGING || tensor->state == GW_STORING)
        tensor->squares = (gw_squares){0};
    gw_transfer_start(tensor, tensor->state);
}

/* As gw_handle_at(), but the id gw_handle_count() gives the handle of a call by name. */
static gw_handle *any_handle(gw_trainer *t, size_t id)
{
    return id < gw_handle_count(t) ? gw_handle_at(t, id) : t->by_name;
}

gw_status gw_trainer_reroute(gw_trainer *t, gw_bytes view, gw_error *err)
{
    gw_lanes_close(t);
    for (size_t id = 0; id <= gw_handle_count(t); id++)
        if (any_handle(t, id))
            gw_handle_forget_parts(any_handle(t, id));
    free(t->lanes);
    t->lanes = NULL;
    if (gw_view_read(view, &t->view, err) ||
        (t->reserve_lanes && t->reserve_lanes(gw_view_engines_present(&t->view) *
                                                  (uint32_t)gw_trainer_settings(t)->net.streams,
                                              err)) ||
        gw_lanes_start(t, err))
        return err->status;
    for (size_t id = 0; id <= gw_handle_count(t); id++) {
        gw_handle *tensor = any_handle(t, id);
        if (tensor && gw_handle_find_parts(tensor, err))
            return err->status;
        if (tensor)
            start_over(tensor);
    }
    return GW_OK;
}

/* The engines already have a staged gradient, and only need to hear that its decision is due. */
void gw_lane_resume(gw_trainer_lane *lane)
{
    gw_trainer *t = lane->trainer;
    for (size_t id = 0; id <= gw_handle_count(t); id++) {
        const gw_handle *tensor = any_handle(t, id);
        if (!tensor || !gw_handle_part(tensor, lane))
            continue;
        gw_store_relock(tensor, lane);
        if (!tensor->has_entered)
            continue;
        gw_conn_send(lane->conn,
                     &(gw_msg){.type = GW_MSG_RESUME,
                               .push = {.head.tensor = tensor->id,
                                        .step = tensor->next,
                                        .clock = tensor->clock,
                                        .barriers = tensor->barriers,
                                        .hyper = tensor->hyper,
                                        .out_of_step = tensor->out_of_step,
                                        .staged = tensor->staged,
                                        .unscanned = gw_scan_stages(tensor),
                                        .program_decides = tensor->state != GW_AWAITING_GROUP,
                                        .empty = true}});
    }
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_RESUMED});
}
