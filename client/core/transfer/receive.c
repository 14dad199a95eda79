#include "client/core/transfer/receive.h"

#include <signal.h>

#include "client/core/base/hyper.h"
#include "client/core/connections/narrow.h"
#include "client/core/steps/jumps.h"
#include "client/core/transfer/feedback.h"
#include "client/core/transfer/result.h"
#include "client/core/transfer/rows.h"
#include "client/core/transfer/shape.h"
#include "common/config/faults.h"
#include "common/proto/rounds.h"

/* The part that the message answers, or NULL if its request is not running. */
static gw_part *part_for(const gw_trainer_lane *lane, const gw_request_head *head)
{
    const gw_handle *by_name = lane->trainer->by_name;
    const gw_handle *tensor = by_name && by_name->parts && by_name->id == head->tensor
                                  ? by_name
                                  : gw_handle_at(lane->trainer, head->tensor);
    gw_part *part = tensor ? gw_handle_part(tensor, lane) : NULL;
    return part && gw_linked(&part->link) && gw_running(tensor)->id == gw_request_op(head->op)
               ? part
               : NULL;
}

static bool is_its_chunk(const gw_part *part, uint64_t chunk)
{
    return chunk < part->tensor->layout.chunks &&
           gw_lane_of_chunk(part->tensor, chunk) == part->lane;
}

static bool values_fit(const gw_part *part, const gw_msg *msg)
{
    return gw_is_pull_op(msg->head.op) && gw_running(part->tensor)->plane != GW_PLANE_UPDATES &&
           is_its_chunk(part, msg->values.chunk) &&
           msg->payload == gw_transfer_chunk_bytes(part->tensor, msg->values.chunk);
}

bool gw_transfer_place(gw_trainer_lane *lane, const gw_msg *msg, gw_span *span)
{
    gw_part *part = msg->type == GW_MSG_VALUES ? part_for(lane, &msg->head) : NULL;
    if (part && part->tensor->split)
        return gw_rows_place(part, msg, span);
    if (!part || part->arriving >= part->values_due || !values_fit(part, msg))
        return false;
    part->arriving++;
    const gw_op *op = gw_running(part->tensor);
    *span = gw_transfer_chunk_of(part->tensor, op->out, msg->values.chunk);
    return !op->narrow || gw_narrow_place(part, msg->values.chunk, span);
}

/*
 * Fails a read of a halted job whose chunks are at different steps. A step that had closed on only
 * some engines stays so, and only the reader can see that.
 */
static void check_same_step(gw_handle *tensor, uint64_t step)
{
    bool uneven = tensor->pulled != GW_NO_STEP && tensor->pulled != step;
    if (uneven && tensor->trainer->halted && !gw_handle_async(tensor))
        gw_result_note_failure(tensor, GW_ERR_JOB, 0, "");
}

static bool on_values(gw_part *part, const gw_msg *msg)
{
    if (!values_fit(part, msg))
        return false;
    GW_FAULT_DELAY(read_delay);
    const gw_op *op = gw_running(part->tensor);
    uint64_t chunk = msg->values.chunk;
    if (op->narrow)
        gw_narrow_arrived(part, chunk, gw_transfer_chunk_of(part->tensor, op->out, chunk).data,
                          gw_chunk_length(&part->tensor->layout, chunk));
    gw_result_note_overflow(part->tensor, msg->values.overflow, 0);
    part->arriving -= msg->payload > 0;
    part->values_due -= part->values_due > 0; /* an error may have overtaken it */
    check_same_step(part->tensor, msg->values.step);
    part->tensor->pulled = GW_MIN(part->tensor->pulled, msg->values.step);
    return true;
}

/*
 * Under mode=rounds, CHECK offers a chunk that the engine has from an earlier try, and KEEP accepts
 * it. Device memory cannot be checksummed here, so it is always sent.
 */
static bool upload_chunk(gw_part *part, const gw_msg *msg, gw_msg data, gw_payload payload)
{
    gw_conn *conn = part->lane->conn;
    if (part->tensor->spec.options.compress &&
        !gw_feedback_compress(part, msg->grant.chunk, &payload, &data))
        return false;
    if (msg->type == GW_MSG_CHECK && !gw_span_on_device(payload.span) &&
        gw_chunk_checksum(payload.span.data, data.payload) == msg->grant.checksum) {
        gw_narrow_sent(part->lane, payload.cookie);
        gw_conn_send(conn, &(gw_msg){.type = GW_MSG_KEEP, .data.buffer = msg->grant.buffer});
        return true;
    }
    part->sending++;
    conn->ops->send(conn, &data, &payload);
    return true;
}

static bool on_grant(gw_part *part, const gw_msg *msg)
{
    const gw_grant_body *grant = &msg->grant;
    const gw_handle *tensor = part->tensor;
    const gw_op *op = gw_running(tensor);
    gw_conn *conn = part->lane->conn;
    if (!part->answer_due || tensor->state == GW_ENTERING || gw_transfer_decides(tensor) ||
        !op->in.data || !is_its_chunk(part, grant->chunk))
        return false;
    if (GW_FAULT_NTH(die_after_chunks))
        raise(SIGKILL);
    if (GW_FAULT_NTH(stop_after_chunks))
        raise(SIGSTOP);
    gw_payload payload = {gw_transfer_chunk_of(tensor, op->in, grant->chunk), grant->target, part};
    gw_msg data = {.type = GW_MSG_DATA,
                   .payload = gw_transfer_chunk_bytes(tensor, grant->chunk),
                   .data.buffer = grant->buffer};
    if (tensor->state == GW_UPLOADING)
        return upload_chunk(part, msg, data, payload);
    if (op->narrow &&
        !gw_narrow_payload(part, gw_chunk_length(&tensor->layout, grant->chunk), &payload))
        return false;
    part->sending++;
    conn->ops->send(conn, &data, &payload);
    return true;
}

static bool on_done(gw_part *part, const gw_done_body *done)
{
    gw_handle *tensor = part->tensor;
    gw_op *op = gw_running(tensor);
    bool of_pull = gw_is_pull_op(done->head.op);
    if (tensor->state == GW_ENTERING || tensor->state == GW_STAGING ||
        (of_pull ? !part->values_due : !part->answer_due))
        return false;
    if (done->status && tensor->state == GW_STORING)
        tensor->store_outcome = (gw_status)done->status;
    else if (done->status)
        gw_result_note_failed_done(tensor, done);
    if (tensor->state != GW_STORING || tensor->store_phase == GW_STORE_WRITE)
        gw_result_note_overflow(tensor, done->overflow, done->overflow_row);
    if (of_pull && !done->status)
        op->number = GW_MAX(op->number, done->count);
    if (of_pull && done->status == GW_ERR_LATE) /* earlier chunks may be on another stream */
        part->values_due -= GW_MIN(part->values_due, done->missed);
    else if (of_pull || done->status == GW_ERR_NO_VALUES)
        part->values_due = 0;
    if (!of_pull) {
        part->answer_due = false;
        tensor->reached = GW_MAX(tensor->reached, done->step);
    }
    return true;
}

static bool on_staged(gw_part *part, const gw_staged_body *staged)
{
    gw_handle *tensor = part->tensor;
    gw_squares squares;
    if ((tensor->state != GW_STAGING && tensor->state != GW_STORING) || !part->answer_due)
        return false;
    if (staged->status && staged->status != GW_ERR_LATE) /* the step's DONE reports lateness */
        gw_result_note_failure(tensor, (gw_status)staged->status, 0, "");
    memcpy(&squares, staged->squares.data, sizeof squares);
    gw_squares_merge(&tensor->squares, &squares);
    tensor->any_gradient |= !staged->no_gradient;
    part->answer_due = false;
    return true;
}

/* Engines may be at different steps. The push goes to the highest, and the others catch up. */
static bool on_entered(gw_part *part, const gw_entered_body *entered)
{
    gw_handle *tensor = part->tensor;
    if (tensor->state != GW_ENTERING)
        return false;
    part->answer_due = false;
    gw_jump_to(tensor, entered->step);
    tensor->clock = GW_MAX(tensor->clock, entered->clock);
    gw_handle_inherit(tensor, entered);
    return true;
}

gw_part *gw_transfer_receive(gw_trainer_lane *lane, const gw_msg *msg)
{
    bool grants = msg->type == GW_MSG_GRANT || msg->type == GW_MSG_CHECK;
    bool of_transfer = msg->type == GW_MSG_VALUES || grants || msg->type == GW_MSG_DONE ||
                       msg->type == GW_MSG_ENTERED || msg->type == GW_MSG_STAGED;
    gw_part *part = of_transfer ? part_for(lane, &msg->head) : NULL;
    if (!part)
        return NULL;
    bool valid = gw_transfer_moves_rows(part->tensor) ? gw_rows_message(part, msg)
                 : msg->type == GW_MSG_VALUES         ? on_values(part, msg)
                 : grants                             ? on_grant(part, msg)
                 : msg->type == GW_MSG_DONE           ? on_done(part, &msg->done)
                 : msg->type == GW_MSG_STAGED         ? on_staged(part, &msg->staged)
                                                      : on_entered(part, &msg->entered);
    return valid ? part : NULL;
}
