#include "client/core/transfer/rows.h"

#include <signal.h>
#include <stdlib.h>

#include "client/core/transfer/result.h"
#include "client/core/transfer/split.h"
#include "common/config/faults.h"

/* The most memory that a table keeps between one request and the next. */
enum { KEPT_BYTES = 64 << 20 };

static bool looks_up(const gw_op *op)
{
    return op->kind == GW_OP_PULL && op->plane != GW_ROWS_COUNT;
}

static const gw_split_batch *batch_of(const gw_part *part)
{
    return &part->tensor->split->batches[part - part->tensor->parts];
}

/* The size of what is sent to the part's engine. */
static uint64_t bytes_of(const gw_part *part)
{
    bool ids_only = gw_running(part->tensor)->kind == GW_OP_PULL;
    return gw_batch_bytes(batch_of(part)->count, ids_only ? 0 : part->tensor->split->width);
}

static uint32_t fragment_rows(const gw_handle *table)
{
    return gw_fragment_rows(table->layout.chunk_elements, table->split->width);
}

gw_status gw_rows_open(gw_handle *table, gw_error *err)
{
    table->ready = true;
    table->split = calloc(1, sizeof *table->split);
    return table->split ? GW_OK : gw_fail(err, GW_ERR_LIMIT, "out of memory");
}

void gw_rows_close(gw_handle *table)
{
    if (table->split)
        gw_split_trim(table->split, 0);
    free(table->split);
    table->split = NULL;
}

/* ---- Starting and finishing ---- */

/* For each bucket, the index of the part that has it. */
static void find_owners(const gw_handle *table, uint8_t owners[GW_BUCKETS])
{
    for (uint32_t bucket = 0; bucket < GW_BUCKETS; bucket++) {
        const gw_part *part = gw_handle_part(table, gw_lane_of_chunk(table, bucket));
        owners[bucket] = (uint8_t)(part - table->parts);
    }
}

void gw_rows_start(gw_handle *table)
{
    gw_op *op = gw_running(table);
    gw_split *split = table->split;
    uint8_t owners[GW_BUCKETS];
    find_owners(table, owners);
    op->number = 0;
    table->split->unread =
        !gw_split_ids(split, op->ids, op->id_count, gw_table_width(&table->spec), owners);
    if (table->split->unread)
        gw_result_note_failure(table, GW_ERR_LIMIT, 0,
                               "this trainer ran out of memory for a batch");
    if (op->kind == GW_OP_PULL || !split->count)
        return;
    (op->kind == GW_OP_PUSH ? gw_split_sum : gw_split_set)(split, op->in.data);
    size_t wrong = gw_split_find_nonfinite(split);
    if (wrong < split->count) {
        gw_result_note_failure(table, GW_ERR_NONFINITE, op->ids[wrong], "");
        gw_split_empty(split);
    }
}

void gw_rows_finish(gw_handle *table)
{
    const gw_op *op = gw_running(table);
    if (looks_up(op) && !table->split->unread)
        gw_split_spread(table->split, op->out.data);
    gw_split_trim(table->split, KEPT_BYTES);
}

/* ---- On a lane ---- */

/* The part's batch if it fits inside a message, and otherwise nothing. */
static gw_bytes inline_batch(const gw_part *part)
{
    if (bytes_of(part) > GW_INLINE_BYTES)
        return (gw_bytes){0};
    return (gw_bytes){batch_of(part)->ids, (uint32_t)bytes_of(part)};
}

void gw_rows_describe(const gw_part *part, gw_push_body *push)
{
    const gw_handle *table = part->tensor;
    const gw_op *op = gw_running(table);
    bool withdrawn = op->id_count && !table->split->count;
    push->rows = batch_of(part)->count;
    push->has_rows = table->split->count;
    push->weight = withdrawn ? 0 : op->weight;
    push->data = inline_batch(part);
}

void gw_rows_ask(gw_part *part, bool joining)
{
    const gw_handle *table = part->tensor;
    const gw_op *op = gw_running(table);
    gw_msg msg = {.type = GW_MSG_ROWS,
                  .rows = {.head = {table->id, op->id},
                           .step = table->pushed,
                           .clock = table->clock,
                           .verb = op->plane,
                           .rows = batch_of(part)->count,
                           .joining = joining,
                           .data = inline_batch(part)}};
    part->answer_due = true;
    part->values_due = looks_up(op) ? gw_div_up(batch_of(part)->count, fragment_rows(table)) : 0;
    gw_conn_send(part->lane->conn, &msg);
}

static bool values_fit(const gw_part *part, const gw_msg *msg)
{
    uint64_t count = batch_of(part)->count, each = fragment_rows(part->tensor);
    return msg->values.chunk < gw_div_up(count, each) &&
           msg->payload == GW_MIN(count - msg->values.chunk * each, each) *
                               part->tensor->split->width * sizeof(float);
}

bool gw_rows_place(gw_part *part, const gw_msg *msg, gw_span *span)
{
    const gw_split_batch *batch = batch_of(part);
    if (part->arriving >= part->values_due || !values_fit(part, msg))
        return false;
    part->arriving++;
    *span =
        (gw_span){(float *)(void *)(batch->ids + batch->count) +
                      msg->values.chunk * fragment_rows(part->tensor) * part->tensor->split->width,
                  NULL};
    return true;
}

static bool on_values(gw_part *part, const gw_msg *msg)
{
    if (!part->arriving || !values_fit(part, msg))
        return false;
    GW_FAULT_DELAY(read_delay);
    part->arriving--;
    part->values_due--;
    part->tensor->pulled = GW_MIN(part->tensor->pulled, msg->values.step);
    return true;
}

static bool on_grant(gw_part *part, const gw_grant_body *grant)
{
    uint64_t bytes = bytes_of(part),
             each = gw_trainer_settings(part->tensor->trainer)->job.chunk_size;
    gw_conn *conn = part->lane->conn;
    if (!part->answer_due || grant->chunk >= gw_div_up(bytes, each))
        return false;
    if (GW_FAULT_NTH(die_after_chunks))
        raise(SIGKILL);
    if (GW_FAULT_NTH(stop_after_chunks))
        raise(SIGSTOP);
    uint64_t at = grant->chunk * each;
    part->sending++;
    conn->ops->send(conn,
                    &(gw_msg){.type = GW_MSG_DATA,
                              .payload = (uint32_t)GW_MIN(bytes - at, each),
                              .data.buffer = grant->buffer},
                    &(gw_payload){{(char *)batch_of(part)->ids + at, NULL}, grant->target, part});
    return true;
}

static bool on_done(gw_part *part, const gw_done_body *done)
{
    gw_handle *table = part->tensor;
    gw_op *op = gw_running(table);
    if (!part->answer_due || (looks_up(op) && done->missed > part->values_due - part->arriving))
        return false;
    part->answer_due = false;
    if (done->status)
        gw_result_note_failed_done(table, done);
    gw_result_note_overflow(table, done->overflow, done->overflow_row);
    if (looks_up(op)) {
        part->values_due -= done->missed;
        table->split->unread |= done->missed > 0;
        table->pulled = GW_MIN(table->pulled, done->step);
    } else if (op->kind == GW_OP_PULL) {
        op->number += done->count;
    } else {
        table->reached = GW_MAX(table->reached, done->step);
    }
    return true;
}

bool gw_rows_message(gw_part *part, const gw_msg *msg)
{
    return msg->type == GW_MSG_VALUES  ? on_values(part, msg)
           : msg->type == GW_MSG_GRANT ? on_grant(part, &msg->grant)
                                       : msg->type == GW_MSG_DONE && on_done(part, &msg->done);
}
