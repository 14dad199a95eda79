/*
 * Calls by name: stored arrays and aliases. They run one at a time, beside all other requests, so
 * that no barrier or step holds them up. The coordinator says which tensor on the engines a name
 * stands for, and the bytes then move as those of any tensor do.
 */
#include "client/core/state.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

/* ---- Leases ---- */

/* An array of one chunk that a put may overwrite, until its engine says otherwise. */
typedef struct lease {
    const char *name;
    uint32_t tensor, number, dtype, ndim;
    uint64_t shape[GW_MAX_DIMS];
} lease;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const lease *)a)->name, ((const lease *)b)->name);
}

static lease *find_lease(const gw_array_calls *calls, const char *name)
{
    lease *const *found = tfind(&(lease){.name = name}, &calls->leases, by_name);
    return found ? *found : NULL;
}

static void forget_lease(gw_array_calls *calls, const char *name)
{
    lease *known = find_lease(calls, name);
    if (known)
        tdelete(known, &calls->leases, by_name);
    free(known);
}

/* Without the memory for it, the next put asks the coordinator. */
static void keep_lease(gw_array_calls *calls, const gw_declaration *found)
{
    size_t name_bytes = strlen(found->spec.name) + 1;
    lease *fresh = malloc(sizeof *fresh + name_bytes);
    if (!fresh)
        return;
    *fresh = (lease){memcpy(fresh + 1, found->spec.name, name_bytes),
                     found->tensor,
                     found->lease,
                     found->spec.dtype,
                     found->spec.ndim,
                     {0}};
    memcpy(fresh->shape, found->spec.shape, fresh->ndim * sizeof *fresh->shape);
    forget_lease(calls, fresh->name);
    if (!tsearch(fresh, &calls->leases, by_name))
        free(fresh);
}

static bool lease_fits(const lease *known, const gw_spec *spec)
{
    return known && known->dtype == spec->dtype && known->ndim == spec->ndim &&
           memcmp(known->shape, spec->shape, spec->ndim * sizeof *spec->shape) == 0;
}

/* ---- The running call ---- */

static gw_op *running(const gw_trainer *t)
{
    return GW_OWNER(t->arrays.queue.next, gw_op, link);
}

static void finish(gw_trainer *t, gw_status status, const char *text)
{
    t->arrays.stage = GW_CALL_IDLE;
    t->unfinished--;
    gw_op_finish(running(t), status, text);
}

static void ask(gw_trainer *t, gw_array_verb verb)
{
    const gw_op *op = running(t);
    t->arrays.stage = GW_CALL_ASKING;
    t->arrays.asked = verb;
    gw_session_send(&t->session, &(gw_msg){.type = GW_MSG_BY_NAME,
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
    GW_OWNER(transfer, gw_array_calls, transfer)->stage = GW_CALL_MOVED;
}

static void close_handle(gw_array_calls *calls)
{
    gw_handle_forget_parts(&calls->handle);
    free(calls->handle.verdict_text);
    calls->handle = (gw_handle){0};
}

/* `placed` has the name that its chunks are placed by, which differs from an alias. */
static gw_status open_handle(gw_trainer *t, const gw_spec *placed, uint32_t id, gw_error *err)
{
    gw_handle *handle = &t->arrays.handle;
    *handle = (gw_handle){.spec = running(t)->tensor->spec,
                          .trainer = t,
                          .id = id,
                          .layout = gw_layout_of(placed, gw_chunk_elements(gw_trainer_settings(t))),
                          .ready = true};
    gw_list_init(&handle->ops);
    return gw_handle_find_parts(handle, err);
}

/* An engine serves one pull of a tensor for each rank, so a declared one uses its own handle. */
static void move(gw_trainer *t, const gw_spec *placed, uint32_t id, uint32_t lease_number)
{
    gw_array_calls *calls = &t->arrays;
    const gw_op *op = running(t);
    bool puts = op->plane == GW_ARRAY_PUT;
    gw_handle *declared = puts ? NULL : gw_handle_at(t, id);
    gw_error err;
    calls->stage = GW_CALL_MOVING;
    calls->transfer = (gw_op){.kind = puts ? GW_OP_STORE : GW_OP_PULL,
                              .tensor = declared ? declared : &calls->handle,
                              .in = op->in,
                              .out = op->out,
                              .exact = true,
                              .lease = puts ? lease_number : 0,
                              .done = on_moved,
                              .awaited = true,
                              .blocked = true,
                              .id = t->last_id += 2};
    if (!declared && open_handle(t, placed, id, &err))
        gw_op_finish(&calls->transfer, err.status, err.text);
    else
        gw_handle_submit(&calls->transfer);
}

static void overwrite(gw_trainer *t, uint32_t id, uint32_t lease_number)
{
    t->arrays.overwriting = true;
    move(t, &running(t)->tensor->spec, id, lease_number);
}

static void moved(gw_trainer *t)
{
    gw_array_calls *calls = &t->arrays;
    gw_status status = calls->transfer.status;
    char *failure = calls->transfer.failure;
    const char *text = failure ? failure : "out of memory";
    close_handle(calls);
    /* The lease has ended. Or the job has halted and dropped the put, and HALT is on its way. */
    if (running(t)->plane == GW_ARRAY_PUT && status == GW_ERR_LATE) {
        forget_lease(calls, running(t)->tensor->spec.name);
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
    gw_array_calls *calls = &t->arrays;
    if (calls->stage != GW_CALL_ASKING)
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
        keep_lease(calls, found);
    if (found->kind == GW_ARRAY_OVERWRITE)
        overwrite(t, found->tensor, found->lease);
    else if (found->kind == GW_ARRAY_TRANSFER)
        transfer(t, found);
    else
        finish(t, GW_OK, "");
}

static bool changes(const gw_op *op)
{
    return op->plane != GW_ARRAY_DESCRIBE && op->plane != GW_ARRAY_GET;
}

/* After an iteration at whose end a checkpoint is being cut, a change belongs to the next. */
static bool may_start(const gw_trainer *t)
{
    return t->arrays.stage == GW_CALL_IDLE &&
           (t->iterations.state == GW_UNPAUSED || !changes(running(t)));
}

static void start(gw_trainer *t)
{
    const gw_op *op = running(t);
    const gw_spec *spec = &op->tensor->spec;
    const lease *known = op->plane == GW_ARRAY_PUT ? find_lease(&t->arrays, spec->name) : NULL;
    if (known && lease_fits(known, spec)) {
        overwrite(t, known->tensor, known->number);
        return;
    }
    if (changes(op))
        forget_lease(&t->arrays, spec->name);
    ask(t, (gw_array_verb)op->plane);
}

void gw_arrays_submit(gw_trainer *t, gw_op *op)
{
    t->unfinished++;
    gw_list_add(&t->arrays.queue, &op->link);
}

void gw_arrays_review(gw_trainer *t)
{
    while (!t->leaving && !gw_list_empty(&t->arrays.queue) &&
           (may_start(t) || t->arrays.stage == GW_CALL_MOVED))
        (t->arrays.stage == GW_CALL_IDLE ? start : moved)(t);
}

bool gw_arrays_may_read_any(const gw_trainer *t)
{
    return t->arrays.stage != GW_CALL_IDLE && running(t)->plane == GW_ARRAY_GET &&
           (t->arrays.stage == GW_CALL_ASKING || t->arrays.handle.parts);
}

void gw_arrays_close(gw_trainer *t, const gw_error *why)
{
    gw_array_calls *calls = &t->arrays;
    if (calls->stage == GW_CALL_MOVED)
        free(calls->transfer.failure);
    close_handle(calls);
    while (!gw_list_empty(&calls->queue))
        finish(t, why->status, why->text);
    tdestroy(calls->leases, free);
    calls->leases = NULL;
}
