/* One stage of a request on one lane. Any of it can be sent again on a new connection. */
#include "client/core/state.h"

#include <signal.h>
#include <stdlib.h>

#include "client/core/outcome.h"
#include "client/core/scan.h"
#include "common/config/faults.h"
#include "common/math/convert.h"

static uint32_t element_bytes(const gw_handle *tensor)
{
    uint32_t plane = gw_running(tensor)->plane;
    return (uint32_t)gw_dtype_size(gw_transfer_dtype(&tensor->spec, plane));
}

/* On the wire. */
static uint32_t chunk_bytes(const gw_handle *tensor, uint64_t chunk)
{
    return gw_chunk_length(&tensor->layout, chunk) * element_bytes(tensor) >>
           gw_running(tensor)->narrow;
}

static gw_span chunk_of(const gw_handle *tensor, gw_span whole, uint64_t chunk)
{
    if (whole.data)
        whole.data =
            (char *)whole.data + gw_chunk_first(&tensor->layout, chunk) * element_bytes(tensor);
    return whole;
}

static bool stores(const gw_handle *tensor)
{
    return tensor->stage == GW_SUPPLYING || tensor->stage == GW_STORING;
}

static bool pulls(const gw_handle *tensor)
{
    const gw_op *op = gw_running(tensor);
    return (tensor->stage == GW_MOVING || tensor->stage == GW_FETCHING) && !tensor->split &&
           (op->kind == GW_OP_INIT || op->kind == GW_OP_PULL || op->kind == GW_OP_EXCHANGE ||
            (op->kind == GW_OP_APPLY && op->out.data));
}

static bool decides(const gw_handle *tensor)
{
    return tensor->stage == GW_MOVING && tensor->staged && gw_op_ends_step(gw_running(tensor));
}

static bool moves_rows(const gw_handle *tensor)
{
    return tensor->split && tensor->stage == GW_MOVING;
}

static bool is_joining(const gw_handle *tensor)
{
    return gw_linked(&tensor->joining) && !gw_align_steady(tensor);
}

/* ---- Sending ---- */

static void send_push(gw_part *part, gw_msg *msg)
{
    const gw_handle *tensor = part->tensor;
    const gw_op *op = gw_running(tensor);
    gw_transfer *body = &msg->transfer;
    uint32_t bytes = chunk_bytes(tensor, part->first_chunk);
    uint16_t narrowed[GW_INLINE_BYTES / sizeof(uint16_t)];
    msg->type = GW_MSG_PUSH;
    body->barriers = tensor->trainer->barriers;
    body->clock = tensor->clock + 1;
    body->weight = op->refused ? 0 : op->weight;
    body->hyper = tensor->hyper;
    body->staged = tensor->stage == GW_STAGING;
    body->by_hand = op->kind == GW_OP_STAGE;
    body->unscanned = gw_scan_stages(tensor);
    body->empty = !op->in.data || op->refused;
    body->joining = is_joining(tensor);
    if (moves_rows(tensor)) {
        gw_rows_describe(part, body);
    } else if (tensor->stage == GW_UPLOADING) {
        body->empty = false; /* and every chunk waits for its grant */
    } else if (!body->empty && part->chunk_count == 1 && bytes <= GW_INLINE_BYTES &&
               !gw_span_on_device(op->in)) {
        body->data = (gw_bytes){chunk_of(tensor, op->in, part->first_chunk).data, bytes};
    } else if (!body->empty && part->lane->conn->zero_copy && gw_span_shared(op->in) &&
               !op->narrow) {
        body->zero_copy = true;
        body->target.address = gw_span_offset(op->in);
    }
    if (body->data.size && op->narrow) {
        gw_narrow(gw_wire_dtype(&tensor->spec), body->data.data, narrowed,
                  bytes / sizeof *narrowed);
        body->data.data = narrowed;
    }
    gw_conn_send(part->lane->conn, msg);
    body->data = (gw_bytes){0};
}

static void send_request(gw_part *part)
{
    const gw_handle *tensor = part->tensor;
    const gw_op *op = gw_running(tensor);
    gw_msg msg = {.type = GW_MSG_ENTER,
                  .transfer = {.tensor = tensor->id, .op = op->id, .step = tensor->next}};
    gw_transfer *body = &msg.transfer;
    body->out_of_step = tensor->out_of_step;
    body->peek = op->kind == GW_OP_DECLARE;
    if (stores(tensor)) {
        msg = gw_store_request(tensor);
    } else if (decides(tensor)) {
        msg.type = GW_MSG_DECIDE;
        body->decision = tensor->decision;
        body->weight = tensor->scale;
        body->hyper = tensor->hyper;
    } else if (tensor->stage != GW_ENTERING) {
        send_push(part, &msg);
        return;
    }
    gw_conn_send(part->lane->conn, &msg);
}

/* The steps that a chunk must have closed; for the mean, exactly those. */
static uint64_t step_to_pull(const gw_handle *tensor)
{
    const gw_op *op = gw_running(tensor);
    if (op->plane == GW_PLANE_MEAN)
        return tensor->next;
    return gw_op_ends_step(op) && tensor->stage != GW_FETCHING ? tensor->next + 1 : tensor->pushed;
}

static void send_pull(gw_part *part)
{
    const gw_handle *tensor = part->tensor;
    const gw_op *op = gw_running(tensor);
    part->values_due = part->chunk_count;
    gw_conn_send(part->lane->conn,
                 &(gw_msg){.type = GW_MSG_PULL,
                           .transfer = {.tensor = tensor->id,
                                        .op = op->id + 1,
                                        .step = step_to_pull(tensor),
                                        .clock = tensor->clock + gw_op_ends_step(op),
                                        .joining = is_joining(tensor),
                                        .whole_only = tensor->trainer->halted,
                                        .plane = op->plane,
                                        .narrow = op->narrow}});
}

static void send_due(gw_part *part)
{
    if (moves_rows(part->tensor) && !gw_op_pushes(gw_running(part->tensor))) {
        if (part->answer_due || part->values_due)
            gw_rows_ask(part, is_joining(part->tensor));
        return;
    }
    if (part->answer_due)
        send_request(part);
    if (part->values_due)
        send_pull(part);
}

void gw_part_resend(gw_part *part)
{
    send_due(part);
    gw_part_review(part); /* it may have waited only for the old connection to let go */
}

void gw_parts_start(gw_handle *tensor)
{
    bool asks =
        tensor->stage != GW_MOVING || moves_rows(tensor) || gw_op_ends_step(gw_running(tensor));
    tensor->pulled = GW_NO_STEP;
    if (moves_rows(tensor))
        gw_rows_start(tensor);
    tensor->parts_busy = tensor->part_count;
    for (gw_part *part = tensor->parts; part < tensor->parts + tensor->part_count; part++) {
        part->answer_due = asks && tensor->stage != GW_FETCHING;
        part->values_due = pulls(tensor) ? part->chunk_count : 0;
        gw_list_add(&part->lane->parts, &part->link);
        if (part->lane->open)
            send_due(part);
    }
}

/* A request never ends while the transport may still touch its buffers. */
void gw_part_review(gw_part *part)
{
    if (part->answer_due || part->values_due || part->sending || part->arriving)
        return;
    GW_ASSERT(gw_linked(&part->link) && part->tensor->parts_busy > 0);
    gw_list_remove(&part->link);
    if (!--part->tensor->parts_busy)
        gw_handle_stage_done(part->tensor);
}

/* ---- Receiving ---- */

static int by_lane(const void *lane, const void *part)
{
    const gw_trainer_lane *a = lane, *b = ((const gw_part *)part)->lane;
    return (a > b) - (a < b);
}

gw_part *gw_handle_part(const gw_handle *tensor, const gw_trainer_lane *lane)
{
    return bsearch(lane, tensor->parts, tensor->part_count, sizeof(gw_part), by_lane);
}

/* The part that the message answers, if its request is running. */
static gw_part *part_for(const gw_trainer_lane *lane, const gw_transfer *body)
{
    const gw_handle *by_name = &lane->trainer->arrays.handle;
    const gw_handle *tensor = by_name->parts && by_name->id == body->tensor
                                  ? by_name
                                  : gw_handle_at(lane->trainer, body->tensor);
    gw_part *part = tensor ? gw_handle_part(tensor, lane) : NULL;
    return part && gw_linked(&part->link) && gw_running(tensor)->id == (body->op & ~UINT64_C(1))
               ? part
               : NULL;
}

static bool is_its_chunk(const gw_part *part, uint64_t chunk)
{
    const gw_trainer *t = part->lane->trainer;
    const gw_layout *layout = &part->tensor->layout;
    return chunk < layout->chunks &&
           t->lanes + t->view.owners[gw_chunk_partition(layout, chunk)] == part->lane;
}

static bool values_fit(const gw_part *part, const gw_msg *msg)
{
    return msg->transfer.op & 1 && gw_running(part->tensor)->plane != GW_PLANE_UPDATES &&
           is_its_chunk(part, msg->transfer.chunk) &&
           msg->payload == chunk_bytes(part->tensor, msg->transfer.chunk);
}

bool gw_part_place(gw_trainer_lane *lane, const gw_msg *msg, gw_span *span)
{
    gw_part *part = msg->type == GW_MSG_VALUES ? part_for(lane, &msg->transfer) : NULL;
    if (part && part->tensor->split)
        return gw_rows_place(part, msg, span);
    if (!part || part->arriving >= part->values_due || !values_fit(part, msg))
        return false;
    part->arriving++;
    const gw_op *op = gw_running(part->tensor);
    *span = chunk_of(part->tensor, op->out, msg->transfer.chunk);
    return !op->narrow || gw_narrow_place(part, msg->transfer.chunk, span);
}

/* In a halted job, a step that has closed on only some engines stays so, and none of them knows. */
static void check_level(gw_handle *tensor, uint64_t step)
{
    bool uneven = tensor->pulled != GW_NO_STEP && tensor->pulled != step;
    if (uneven && tensor->trainer->halted && !gw_handle_async(tensor))
        gw_handle_note_failure(tensor, GW_ERR_JOB, 0, "");
}

static bool on_values(gw_part *part, const gw_msg *msg)
{
    if (!values_fit(part, msg))
        return false;
    GW_FAULT_DELAY(read_delay);
    const gw_op *op = gw_running(part->tensor);
    uint64_t chunk = msg->transfer.chunk;
    if (op->narrow)
        gw_narrow_arrived(part, chunk, chunk_of(part->tensor, op->out, chunk).data,
                          gw_chunk_length(&part->tensor->layout, chunk));
    gw_handle_note_overflow(part->tensor, &msg->transfer);
    part->arriving -= msg->payload > 0;
    part->values_due -= part->values_due > 0; /* an error may have overtaken it */
    check_level(part->tensor, msg->transfer.step);
    part->tensor->pulled = GW_MIN(part->tensor->pulled, msg->transfer.step);
    return true;
}

static bool on_grant(gw_part *part, const gw_msg *msg)
{
    const gw_transfer *grant = &msg->transfer;
    const gw_handle *tensor = part->tensor;
    const gw_op *op = gw_running(tensor);
    gw_conn *conn = part->lane->conn;
    if (!part->answer_due || tensor->stage == GW_ENTERING || decides(tensor) || !op->in.data ||
        !is_its_chunk(part, grant->chunk))
        return false;
    if (GW_FAULT_NTH(die_after_chunks))
        raise(SIGKILL);
    if (GW_FAULT_NTH(stop_after_chunks))
        raise(SIGSTOP);
    gw_payload payload = {chunk_of(tensor, op->in, grant->chunk), grant->target, part};
    gw_msg data = {.type = GW_MSG_DATA,
                   .payload = chunk_bytes(tensor, grant->chunk),
                   .transfer.slot = grant->slot};
    if (tensor->stage == GW_UPLOADING)
        return gw_upload_chunk(part, msg, data, payload);
    if (op->narrow &&
        !gw_narrow_payload(part, gw_chunk_length(&tensor->layout, grant->chunk), &payload))
        return false;
    part->sending++;
    conn->ops->send(conn, &data, &payload);
    return true;
}

static bool on_done(gw_part *part, const gw_transfer *done)
{
    gw_handle *tensor = part->tensor;
    gw_op *op = gw_running(tensor);
    bool of_pull = done->op & 1;
    if (tensor->stage == GW_ENTERING || tensor->stage == GW_STAGING ||
        (of_pull ? !part->values_due : !part->answer_due))
        return false;
    if (done->status && tensor->stage == GW_STORING)
        tensor->store_outcome = (gw_status)done->status;
    else if (done->status)
        gw_handle_note_failure(tensor, (gw_status)done->status, done->detail, done->text);
    if (tensor->stage != GW_STORING || tensor->store_phase == GW_STORE_WRITE)
        gw_handle_note_overflow(tensor, done);
    if (of_pull && !done->status)
        op->number = GW_MAX(op->number, done->detail);
    if (of_pull && done->status == GW_ERR_LATE) /* earlier chunks may be on another stream */
        part->values_due -= GW_MIN(part->values_due, done->detail);
    else if (of_pull || done->status == GW_ERR_NO_VALUES)
        part->values_due = 0;
    if (!of_pull) {
        part->answer_due = false;
        tensor->reached = GW_MAX(tensor->reached, done->step);
    }
    return true;
}

static bool on_staged(gw_part *part, const gw_transfer *staged)
{
    gw_handle *tensor = part->tensor;
    gw_squares squares;
    if ((tensor->stage != GW_STAGING && tensor->stage != GW_STORING) || !part->answer_due)
        return false;
    if (staged->status && staged->status != GW_ERR_LATE) /* DONE will say that */
        gw_handle_note_failure(tensor, (gw_status)staged->status, staged->detail, staged->text);
    memcpy(&squares, staged->data.data, sizeof squares);
    gw_squares_merge(&tensor->squares, &squares);
    tensor->any_gradient |= !staged->empty;
    part->answer_due = false;
    return true;
}

/* Engines may be at different steps; the push goes to the highest, and the others catch up. */
static bool on_entered(gw_part *part, const gw_transfer *entered)
{
    gw_handle *tensor = part->tensor;
    if (tensor->stage != GW_ENTERING)
        return false;
    part->answer_due = false;
    gw_jump_to(tensor, entered->step);
    tensor->clock = GW_MAX(tensor->clock, entered->clock);
    gw_handle_inherit(tensor, entered);
    return true;
}

bool gw_part_message(gw_trainer_lane *lane, const gw_msg *msg)
{
    bool grants = msg->type == GW_MSG_GRANT || msg->type == GW_MSG_CHECK;
    bool of_transfer = msg->type == GW_MSG_VALUES || grants || msg->type == GW_MSG_DONE ||
                       msg->type == GW_MSG_ENTERED || msg->type == GW_MSG_STAGED;
    gw_part *part = of_transfer ? part_for(lane, &msg->transfer) : NULL;
    if (!part)
        return false;
    bool valid = moves_rows(part->tensor)     ? gw_rows_message(part, msg)
                 : msg->type == GW_MSG_VALUES ? on_values(part, msg)
                 : grants                     ? on_grant(part, msg)
                 : msg->type == GW_MSG_DONE   ? on_done(part, &msg->transfer)
                 : msg->type == GW_MSG_STAGED ? on_staged(part, &msg->transfer)
                                              : on_entered(part, &msg->transfer);
    if (valid)
        gw_part_review(part);
    return valid;
}
