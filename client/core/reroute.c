/*
 * A new epoch: partitions have moved, and every engine has forgotten its open steps. The trainer
 * dials the new owners, tells them where it stands in each tensor, and starts every running request
 * over. Chunks know which pushes they have, so none counts twice.
 */
#include "client/core/state.h"

#include <stdlib.h>

#include "client/core/scan.h"

/* Only what the engines will say again is forgotten. */
static void start_over(gw_handle *tensor)
{
    if (tensor->stage == GW_IDLE || tensor->stage == GW_ASKING || tensor->stage == GW_WAITING)
        return;
    if (tensor->verdict == GW_ERR_LATE)
        tensor->verdict = GW_OK;
    tensor->missed = 0;
    if (tensor->stage == GW_STAGING || tensor->stage == GW_STORING)
        tensor->squares = (gw_squares){0};
    gw_parts_start(tensor);
}

/* Counting to gw_handle_count(), and including it, gives the one of a call by name last. */
static gw_handle *any_handle(gw_trainer *t, size_t id)
{
    if (id < gw_handle_count(t))
        return gw_handle_at(t, id);
    return t->arrays.handle.trainer ? &t->arrays.handle : NULL;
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
        (t->reserve_lanes &&
         t->reserve_lanes(
             gw_view_engines_present(&t->view) * (uint32_t)gw_trainer_settings(t)->streams, err)) ||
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

/* A staged gradient is with the engines, which only need to hear that its decision is due. */
void gw_lane_resume(gw_trainer_lane *lane)
{
    const gw_trainer *t = lane->trainer;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        if (!tensor || !gw_handle_part(tensor, lane))
            continue;
        gw_store_relock(tensor, lane);
        if (!tensor->has_entered)
            continue;
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_RESUME,
                                           .transfer = {.tensor = tensor->id,
                                                        .step = tensor->next,
                                                        .clock = tensor->clock,
                                                        .barriers = tensor->barriers,
                                                        .hyper = tensor->hyper,
                                                        .out_of_step = tensor->out_of_step,
                                                        .staged = tensor->staged,
                                                        .unscanned = gw_scan_stages(tensor),
                                                        .by_hand = tensor->stage != GW_WAITING,
                                                        .empty = true}});
    }
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_RESUMED});
}
