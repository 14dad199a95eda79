#include "client/core/transfer/send.h"

#include "client/core/base/scan.h"
#include "client/core/steps/align.h"
#include "client/core/transfer/rows.h"
#include "client/core/transfer/shape.h"
#include "common/math/convert.h"

static bool stores(const gw_handle *tensor)
{
    return tensor->state == GW_SUPPLYING || tensor->state == GW_STORING;
}

static bool pulls(const gw_handle *tensor)
{
    const gw_op *op = gw_running(tensor);
    return (tensor->state == GW_MOVING || tensor->state == GW_FETCHING) && !tensor->split &&
           (op->kind == GW_OP_INIT || op->kind == GW_OP_PULL || op->kind == GW_OP_EXCHANGE ||
            (op->kind == GW_OP_APPLY && op->out.data));
}

/* Whether the engines should send AWAITED for the steps that wait for this trainer. */
static bool is_joining(const gw_handle *tensor)
{
    return gw_linked(&tensor->joining) && !gw_align_in_step(tensor);
}

gw_msg gw_store_request(const gw_handle *tensor)
{
    const gw_op *op = gw_running(tensor);
    bool supplies = tensor->state == GW_SUPPLYING;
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

static void send_push(gw_part *part, gw_msg *msg)
{
    const gw_handle *tensor = part->tensor;
    const gw_op *op = gw_running(tensor);
    gw_transfer *body = &msg->transfer;
    uint32_t bytes = gw_transfer_chunk_bytes(tensor, part->first_chunk);
    uint16_t narrowed[GW_INLINE_BYTES / sizeof(uint16_t)];
    msg->type = GW_MSG_PUSH;
    body->barriers = tensor->trainer->barriers;
    body->clock = tensor->clock + 1;
    body->weight = op->refused ? 0 : op->weight;
    body->hyper = tensor->hyper;
    body->staged = tensor->state == GW_STAGING;
    body->program_decides = op->kind == GW_OP_STAGE;
    body->unscanned = gw_scan_stages(tensor);
    body->empty = !op->in.data || op->refused;
    body->joining = is_joining(tensor);
    if (gw_transfer_moves_rows(tensor)) {
        gw_rows_describe(part, body);
    } else if (tensor->state == GW_UPLOADING) {
        body->empty = false; /* an upload has no inline or zero-copy chunks */
    } else if (!body->empty && part->chunk_count == 1 && bytes <= GW_INLINE_BYTES &&
               !gw_span_on_device(op->in)) {
        body->data =
            (gw_bytes){gw_transfer_chunk_of(tensor, op->in, part->first_chunk).data, bytes};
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
    } else if (gw_transfer_decides(tensor)) {
        msg.type = GW_MSG_DECIDE;
        body->decision = tensor->decision;
        body->weight = tensor->scale;
        body->hyper = tensor->hyper;
    } else if (tensor->state != GW_ENTERING) {
        send_push(part, &msg);
        return;
    }
    gw_conn_send(part->lane->conn, &msg);
}

/*
 * How many steps a chunk must have closed before it is sent. For the staged mean, exactly that
 * many.
 */
static uint64_t step_to_pull(const gw_handle *tensor)
{
    const gw_op *op = gw_running(tensor);
    if (op->plane == GW_PLANE_MEAN)
        return tensor->next;
    return gw_op_ends_step(op) && tensor->state != GW_FETCHING ? tensor->next + 1 : tensor->pushed;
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

void gw_part_send_due(gw_part *part)
{
    if (gw_transfer_moves_rows(part->tensor) && !gw_op_pushes(gw_running(part->tensor))) {
        if (part->answer_due || part->values_due)
            gw_rows_ask(part, is_joining(part->tensor));
        return;
    }
    if (part->answer_due)
        send_request(part);
    if (part->values_due)
        send_pull(part);
}

void gw_transfer_start(gw_handle *tensor, gw_handle_state state)
{
    tensor->state = state;
    bool asks = tensor->state != GW_MOVING || gw_transfer_moves_rows(tensor) ||
                gw_op_ends_step(gw_running(tensor));
    tensor->pulled = GW_NO_STEP;
    if (gw_transfer_moves_rows(tensor))
        gw_rows_start(tensor);
    tensor->parts_busy = tensor->part_count;
    for (gw_part *part = tensor->parts; part < tensor->parts + tensor->part_count; part++) {
        part->answer_due = asks && tensor->state != GW_FETCHING;
        part->values_due = pulls(tensor) ? part->chunk_count : 0;
        gw_list_add(&part->lane->parts, &part->link);
        if (part->lane->open)
            gw_part_send_due(part);
    }
}

void gw_transfer_decide(gw_handle *tensor, gw_decision decision, double scale)
{
    GW_ASSERT(tensor->staged);
    tensor->decision = decision;
    tensor->scale = scale;
    gw_transfer_start(tensor, GW_MOVING);
}
