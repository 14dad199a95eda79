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
                    .store = {.head = {tensor->id, op->id},
                              .step = tensor->next,
                              .phase = supplies ? GW_STORE_WRITE : tensor->store_phase,
                              .plane = op->plane,
                              .attempt = supplies ? tensor->attempt : 0,
                              .lease = op->lease,
                              .updates = op->plane == GW_PLANE_UPDATES ? op->number : 0,
                              .replacement = op->plane == GW_PLANE_MEAN ? op->number : 0,
                              .staged = tensor->staged,
                              .keeps_master = op->keeps_master,
                              .outcome = tensor->store_outcome}};
}

static void send_push(gw_part *part)
{
    const gw_handle *tensor = part->tensor;
    const gw_op *op = gw_running(tensor);
    gw_msg msg = {.type = GW_MSG_PUSH,
                  .push = {.head = {tensor->id, op->id},
                           .step = tensor->next,
                           .clock = tensor->clock + 1,
                           .barriers = tensor->trainer->barriers,
                           .weight = op->refused ? 0 : op->weight,
                           .empty = !op->in.data || op->refused,
                           .joining = is_joining(tensor),
                           .staged = tensor->state == GW_STAGING,
                           .unscanned = gw_scan_stages(tensor),
                           .out_of_step = tensor->out_of_step,
                           .program_decides = op->kind == GW_OP_STAGE,
                           .hyper = tensor->hyper}};
    gw_push_body *push = &msg.push;
    uint32_t bytes = gw_transfer_chunk_bytes(tensor, part->first_chunk);
    uint16_t narrowed[GW_INLINE_BYTES / sizeof(uint16_t)];
    if (gw_transfer_moves_rows(tensor)) {
        gw_rows_describe(part, push);
    } else if (tensor->state == GW_UPLOADING) {
        push->empty = false; /* an upload has no inline or zero-copy chunks */
    } else if (!push->empty && part->chunk_count == 1 && bytes <= GW_INLINE_BYTES &&
               !gw_span_on_device(op->in)) {
        push->data =
            (gw_bytes){gw_transfer_chunk_of(tensor, op->in, part->first_chunk).data, bytes};
    } else if (!push->empty && part->lane->conn->zero_copy && gw_span_shared(op->in) &&
               !op->narrow) {
        push->zero_copy = true;
        push->zero_copy_at = gw_span_offset(op->in);
    }
    if (push->data.size && op->narrow) {
        gw_narrow(gw_wire_dtype(&tensor->spec), push->data.data, narrowed,
                  bytes / sizeof *narrowed);
        push->data.data = narrowed;
    }
    gw_conn_send(part->lane->conn, &msg);
}

static gw_msg decide_request(const gw_handle *tensor)
{
    return (gw_msg){.type = GW_MSG_DECIDE,
                    .decide = {.head = {tensor->id, gw_running(tensor)->id},
                               .step = tensor->next,
                               .decision = tensor->decision,
                               .out_of_step = tensor->out_of_step,
                               .scale = tensor->scale,
                               .hyper = tensor->hyper}};
}

static gw_msg enter_request(const gw_handle *tensor)
{
    const gw_op *op = gw_running(tensor);
    return (gw_msg){.type = GW_MSG_ENTER,
                    .enter = {.head = {tensor->id, op->id},
                              .step = tensor->next,
                              .peek = op->kind == GW_OP_DECLARE}};
}

static void send_request(gw_part *part)
{
    const gw_handle *tensor = part->tensor;
    gw_msg msg;
    if (stores(tensor)) {
        msg = gw_store_request(tensor);
    } else if (gw_transfer_decides(tensor)) {
        msg = decide_request(tensor);
    } else if (tensor->state == GW_ENTERING) {
        msg = enter_request(tensor);
    } else {
        send_push(part);
        return;
    }
    gw_conn_send(part->lane->conn, &msg);
}

/*
 * The `step` of a PULL: the engine sends a chunk once it has closed at least that many steps, or
 * for the staged mean exactly that many.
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
    gw_conn_send(part->lane->conn, &(gw_msg){.type = GW_MSG_PULL,
                                             .pull = {.head = {tensor->id, gw_pull_op(op->id)},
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
