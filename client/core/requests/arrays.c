#include "client/core/requests/arrays.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/core/requests/declare.h"
#include "client/core/requests/leases.h"
#include "client/core/requests/tensor.h"
#include "client/core/steps/iterations.h"

struct gw_array_calls {
    gw_link queue; /* the first is running */
    enum { CALL_IDLE, CALL_ASKING, CALL_MOVING, CALL_MOVED } state;
    gw_array_verb asked; /* of the coordinator, last */
    bool overwriting;    /* under a lease, with nothing to tell the coordinator */
    gw_op transfer;      /* moves the running call's bytes */
    gw_handle handle;    /* for `transfer`, unless this trainer has declared the tensor */
    gw_array_leases leases;
};

gw_array_calls *gw_arrays_new(void)
{
    gw_array_calls *calls = calloc(1, sizeof *calls);
    if (calls)
        gw_list_init(&calls->queue);
    return calls;
}

bool gw_array_call_reads(const gw_op *op)
{
    return op->plane == GW_ARRAY_DESCRIBE || op->plane == GW_ARRAY_GET;
}

bool gw_arrays_busy(const gw_trainer *t)
{
    return !gw_list_empty(&t->arrays->queue);
}

bool gw_arrays_own_op(const gw_trainer *t, const gw_op *op)
{
    return op == &t->arrays->transfer;
}

/* ---- The running call ---- */

static gw_op *running(const gw_trainer *t)
{
    return GW_OWNER(t->arrays->queue.next, gw_op, link);
}

static void finish(gw_trainer *t, gw_status status, const char *text)
{
    t->arrays->state = CALL_IDLE;
    t->unfinished--;
    gw_op_finish(running(t), status, text);
}

static void ask(gw_trainer *t, gw_array_verb verb)
{
    const gw_op *op = running(t);
    t->arrays->state = CALL_ASKING;
    t->arrays->asked = verb;
    gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_BY_NAME,
                                 .declaration = {.kind = verb,
                                                 .after_halt = t->halted,
                                                 .spec = op->tensor->spec,
                                                 .text = op->text}});
}

/* Ends a call that the coordinator keeps an entry for. */
static void release(gw_trainer *t, gw_status status, const char *text)
{
    ask(t, GW_ARRAY_RELEASE);
    finish(t, status, text);
}

/* ---- Moving the bytes ---- */

static void on_moved(gw_op *transfer)
{
    GW_OWNER(transfer, gw_array_calls, transfer)->state = CALL_MOVED;
}

static void close_handle(gw_trainer *t)
{
    gw_handle *handle = &t->arrays->handle;
    gw_handle_release(handle);
    free(handle->result.text);
    *handle = (gw_handle){0};
    t->by_name = NULL;
}

/* `placed` has the name that the chunks are placed by, which for an alias is that of its target. */
static gw_status open_handle(gw_trainer *t, const gw_spec *placed, uint32_t id, gw_error *err)
{
    t->by_name = &t->arrays->handle;
    *t->by_name = (gw_handle){.spec = running(t)->tensor->spec, .ready = true};
    return gw_handle_setup(t, t->by_name, id, placed, err);
}

/* An engine serves one pull of a tensor for each rank, so a declared one uses its own handle. */
static void move(gw_trainer *t, const gw_spec *placed, uint32_t id, uint32_t lease_number)
{
    gw_array_calls *calls = t->arrays;
    const gw_op *op = running(t);
    bool puts = op->plane == GW_ARRAY_PUT;
    gw_handle *declared = puts ? NULL : gw_handle_at(t, id);
    gw_error err;
    calls->state = CALL_MOVING;
    calls->transfer = (gw_op){.kind = puts ? GW_OP_STORE : GW_OP_PULL,
                              .tensor = declared ? declared : &calls->handle,
                              .in = op->in,
                              .out = op->out,
                              .exact = true,
                              .lease = puts ? lease_number : 0,
                              .keeps_master = puts && !lease_number, /* a restored tensor's */
                              .done = on_moved,
                              .awaited = true,
                              .blocked = true,
                              .id = t->last_id += GW_OP_STRIDE};
    if (!declared && open_handle(t, placed, id, &err))
        gw_op_finish(&calls->transfer, err.status, err.text);
    else
        gw_handle_submit(&calls->transfer);
}

static void overwrite(gw_trainer *t, uint32_t id, uint32_t lease_number)
{
    t->arrays->overwriting = true;
    move(t, &running(t)->tensor->spec, id, lease_number);
}

static void moved(gw_trainer *t)
{
    gw_array_calls *calls = t->arrays;
    gw_status status = calls->transfer.status;
    char *failure = calls->transfer.failure;
    const char *text = failure ? failure : "out of memory";
    close_handle(t);
    /* The lease has ended. Or the job has halted and dropped the put, and HALT is on its way. */
    if (running(t)->plane == GW_ARRAY_PUT && status == GW_ERR_LATE) {
        gw_array_leases_forget(&calls->leases, running(t)->tensor->spec.name);
        ask(t, GW_ARRAY_PUT);
    } else if (calls->overwriting) {
        finish(t, status, text);
    } else if (!status && running(t)->plane == GW_ARRAY_PUT) {
        ask(t, GW_ARRAY_COMMIT);
    } else {
        release(t, status, text);
    }
    calls->overwriting = false;
    free(failure);
}

static void transfer(gw_trainer *t, const gw_declaration *found)
{
    const gw_op *op = running(t);
    uint64_t bytes = gw_spec_bytes(&found->spec);
    char layout[GW_OPTIONS_TEXT];
    gw_error err;
    if (bytes == op->number) {
        move(t, &found->spec, found->tensor, found->lease);
        return;
    }
    gw_spec_describe_layout(&found->spec, layout, sizeof layout);
    gw_error_set(&err, GW_ERR_MISMATCH,
                 "'%s' is %s, which has %" PRIu64 " bytes, and the buffer for it has %" PRIu64,
                 op->tensor->spec.name, layout, bytes, op->number);
    release(t, err.status, err.text);
}

/* ---- Events ---- */

void gw_arrays_found(gw_trainer *t, const gw_declaration *found)
{
    gw_array_calls *calls = t->arrays;
    if (calls->state != CALL_ASKING)
        return;
    gw_spec *spec = &running(t)->tensor->spec;
    if (found->status) {
        finish(t, (gw_status)found->status, found->text);
        return;
    }
    if (found->kind == GW_ARRAY_ASK_AGAIN) {
        ask(t, calls->asked);
        return;
    }
    spec->dtype = found->spec.dtype;
    spec->ndim = found->spec.ndim;
    memcpy(spec->shape, found->spec.shape, spec->ndim * sizeof *spec->shape);
    if (found->lease && (found->kind == GW_ARRAY_OVERWRITE || calls->asked == GW_ARRAY_COMMIT))
        gw_array_leases_keep(&calls->leases, found);
    if (found->kind == GW_ARRAY_OVERWRITE)
        overwrite(t, found->tensor, found->lease);
    else if (found->kind == GW_ARRAY_TRANSFER)
        transfer(t, found);
    else
        finish(t, GW_OK, "");
}

/* While the trainer pauses for a checkpoint, a change waits: it belongs to the next iteration. */
static bool may_start(const gw_trainer *t)
{
    return t->arrays->state == CALL_IDLE &&
           (!gw_iteration_is_pausing(t) || gw_array_call_reads(running(t)));
}

static void start(gw_trainer *t)
{
    const gw_op *op = running(t);
    const gw_spec *spec = &op->tensor->spec;
    const gw_array_lease *known =
        op->plane == GW_ARRAY_PUT ? gw_array_leases_find(&t->arrays->leases, spec) : NULL;
    if (known) {
        overwrite(t, known->tensor, known->number);
        return;
    }
    if (!gw_array_call_reads(op))
        gw_array_leases_forget(&t->arrays->leases, spec->name);
    ask(t, (gw_array_verb)op->plane);
}

void gw_arrays_submit(gw_trainer *t, gw_op *op)
{
    t->unfinished++;
    gw_list_add(&t->arrays->queue, &op->link);
}

void gw_arrays_progress(gw_trainer *t)
{
    while (!t->leaving && !gw_list_empty(&t->arrays->queue) &&
           (may_start(t) || t->arrays->state == CALL_MOVED))
        (t->arrays->state == CALL_IDLE ? start : moved)(t);
}

bool gw_arrays_may_read_any(const gw_trainer *t)
{
    return t->arrays->state != CALL_IDLE && running(t)->plane == GW_ARRAY_GET &&
           (t->arrays->state == CALL_ASKING || t->arrays->handle.parts);
}

void gw_arrays_close(gw_trainer *t, const gw_error *why, gw_link *reads)
{
    gw_array_calls *calls = t->arrays;
    if (calls->state == CALL_MOVED)
        free(calls->transfer.failure);
    close_handle(t);
    while (!gw_list_empty(&calls->queue)) {
        if (reads && gw_array_call_reads(running(t))) {
            gw_list_add(reads, gw_list_pop(&calls->queue));
            t->unfinished--;
        } else {
            finish(t, why->status, why->text);
        }
    }
    calls->state = CALL_IDLE;
    calls->overwriting = false;
    gw_array_leases_clear(&calls->leases);
}
