/*
 * A tensor's requests run one at a time, in stages: asking the coordinator about first values,
 * supplying them, asking the engines which step comes next, and moving the data. A step in two
 * phases stages its gradient before that.
 */
#include "client/core/state.h"

#include <math.h>
#include <stdlib.h>

#include "client/core/outcome.h"
#include "client/core/scan.h"
#include "common/config/options.h"

/* ---- Opening and closing ---- */

gw_status gw_handle_find_parts(gw_handle *tensor, gw_error *err)
{
    const gw_trainer *t = tensor->trainer;
    const gw_layout *layout = &tensor->layout;
    uint64_t distinct = GW_MIN(layout->chunks, (uint64_t)GW_PARTITIONS);
    gw_part *parts = calloc(t->view.engine_count, sizeof *parts);
    if (!parts)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    for (uint64_t chunk = distinct; chunk--;) {
        gw_part *part = &parts[t->view.owners[gw_chunk_partition(layout, chunk)]];
        part->chunk_count += gw_chunks_alongside(layout, chunk);
        part->first_chunk = chunk;
    }
    for (uint32_t engine = 0; engine < t->view.engine_count; engine++) {
        parts[engine].tensor = tensor;
        parts[engine].lane = &t->lanes[engine];
        if (parts[engine].chunk_count)
            parts[tensor->part_count++] = parts[engine];
    }
    gw_part *fewer = realloc(parts, GW_MAX(tensor->part_count, 1U) * sizeof *parts);
    tensor->parts = fewer ? fewer : parts;
    return GW_OK;
}

gw_status gw_handle_open(gw_trainer *t, gw_handle *tensor, const gw_declaration *declared,
                         gw_error *err)
{
    while (gw_handle_count(t) <= declared->tensor && !t->handles.failed)
        gw_buf_add(&t->handles, &(gw_handle *){NULL}, sizeof(gw_handle *));
    tensor->trainer = t;
    tensor->id = declared->tensor;
    tensor->adopts = declared->adopts;
    tensor->layout = gw_layout_of(&tensor->spec, gw_chunk_elements(gw_trainer_settings(t)));
    tensor->spec.options.sparse.seed =
        declared->spec.options.sparse.seed; /* a stored table's own */
    tensor->base = tensor->spec.options;
    gw_list_init(&tensor->ops);
    if (t->handles.failed)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    if (gw_handle_find_parts(tensor, err))
        return err->status;
    if (tensor->spec.sparse ? gw_rows_open(tensor, err) : gw_group_join(tensor, err)) {
        free(tensor->parts);
        return err->status;
    }
    gw_options original = tensor->base;
    original.hyper = declared->hyper;
    tensor->first_step = declared->first_step;
    tensor->own_settings = gw_options_diff(&original, &tensor->base);
    ((gw_handle **)(void *)t->handles.data)[tensor->id] = tensor;
    return GW_OK;
}

static void end_request(gw_handle *tensor, gw_status status, const char *text)
{
    gw_op *op = GW_OWNER(gw_list_pop(&tensor->ops), gw_op, link);
    GW_ASSERT(tensor->trainer->unfinished > 0 && tensor->pushes_queued >= gw_op_pushes(op));
    tensor->stage = GW_IDLE;
    tensor->pushes_queued -= gw_op_pushes(op);
    tensor->trainer->unfinished--;
    tensor->verdict = GW_OK;
    free(tensor->verdict_text);
    tensor->verdict_text = NULL;
    gw_list_remove(&tensor->joining);
    gw_op_finish(op, status, text);
}

void gw_handle_forget_parts(gw_handle *tensor)
{
    for (uint32_t i = 0; i < tensor->part_count; i++)
        gw_list_remove(&tensor->parts[i].link);
    free(tensor->parts);
    tensor->parts = NULL;
    tensor->part_count = 0;
}

void gw_handle_close(gw_handle *tensor, const gw_error *why)
{
    gw_handle_forget_parts(tensor);
    gw_list_remove(&tensor->wanted);
    gw_group_leave(tensor);
    gw_rows_close(tensor);
    gw_site_close(tensor);
    ((gw_handle **)(void *)tensor->trainer->handles.data)[tensor->id] = NULL;
    while (!gw_list_empty(&tensor->ops))
        end_request(tensor, why->status, why->text);
}

/* ---- Hyperparameters ---- */

/*
 * A replacement or a restored trainer takes over what gw_set() changed before its time. What it
 * hears at the declaration is only for gw_get(), since others may change more before it pushes.
 *
 * What it has declared otherwise than was stored overrides that. This is for the start of a
 * restored job: once a step has carried those settings, a replacement must not undo later changes.
 */
void gw_handle_inherit(gw_handle *tensor, const gw_transfer *entered)
{
    const gw_trainer *t = tensor->trainer;
    if (tensor->inherited)
        return;
    tensor->inherited = gw_running(tensor)->kind != GW_OP_DECLARE;
    tensor->base.hyper = entered->hyper;
    if (t->view.trainers[t->session.rank].initial || entered->detail <= tensor->first_step)
        gw_options_copy(&tensor->base, &tensor->spec.options, tensor->own_settings);
}

gw_hyper gw_hyper_in_force(const gw_options *declared, const gw_hyper *base, const gw_hyper *own,
                           gw_row_set tuned)
{
    if (gw_hyper_equal(own, base))
        return *own;
    gw_options mine = *declared, merged = *declared;
    gw_error ignored;
    mine.hyper = *own;
    merged.hyper = *base;
    gw_options_copy(&merged, &mine, tuned);
    bool fits = !gw_options_diff(&merged, &mine) || !gw_options_check(&merged, &ignored);
    return fits ? merged.hyper : mine.hyper;
}

static gw_hyper hyper_for(const gw_handle *tensor, const gw_op *op)
{
    return gw_hyper_in_force(&tensor->spec.options, &tensor->base.hyper, &op->hyper, op->tuned);
}

/* ---- Stages ---- */

static void start(gw_handle *tensor, gw_handle_stage stage)
{
    tensor->stage = stage;
    gw_parts_start(tensor);
}

static void tell_coordinator(gw_handle *tensor, gw_msg_type type, uint32_t kind)
{
    tensor->stage = GW_ASKING;
    gw_session_send(&tensor->trainer->session,
                    &(gw_msg){.type = type, .first = {tensor->id, kind, tensor->attempt}});
}

void gw_handle_decide(gw_handle *tensor, gw_decision decision, double scale)
{
    GW_ASSERT(tensor->staged);
    tensor->decision = decision;
    tensor->scale = scale;
    start(tensor, GW_MOVING);
}

static void start_push(gw_handle *tensor, gw_op *op)
{
    GW_ASSERT(tensor->entered && !tensor->staged);
    tensor->barriers = tensor->trainer->barriers;
    tensor->hyper = hyper_for(tensor, op);
    gw_jumps_count_push(tensor, op);
    tensor->out_of_step = !gw_jumps_in_step(tensor);
    gw_align_push(tensor);
    gw_scan_host(op);
    if (op->refused)
        gw_handle_note_failure(tensor, GW_ERR_NONFINITE, op->refused_at, "");
    if (op->kind != GW_OP_STAGE && !gw_two_phases(&tensor->spec.options, &tensor->hyper) &&
        !gw_scan_stages(tensor)) {
        start(tensor, GW_MOVING);
        return;
    }
    tensor->squares = (gw_squares){0};
    tensor->any_gradient = false;
    tensor->replacements = 0;
    gw_group_withdraw(tensor);
    start(tensor, GW_STAGING);
}

/* Another rank may have replaced a mean that is not finite, and only the engines know. */
static void start_decision(gw_handle *tensor, const gw_op *op)
{
    gw_decision decision = op->kind == GW_OP_DISCARD ? GW_DECISION_DISCARD
                           : isfinite(tensor->norm)  ? GW_DECISION_APPLY
                                                     : GW_DECISION_APPLY_IF_REPLACED;
    tensor->hyper = hyper_for(tensor, op);
    tensor->out_of_step = !gw_jumps_in_step(tensor);
    gw_align_push(tensor);
    gw_handle_decide(tensor, decision, op->weight);
}

static void start_transfer(gw_handle *tensor, const gw_op *op)
{
    if (op->kind == GW_OP_PULL && gw_handle_async(tensor))
        gw_align_join(tensor);
    start(tensor, GW_MOVING);
}

/* Why the request cannot run at this point of the program, or NULL. */
static const char *out_of_turn(const gw_handle *tensor, const gw_op *op)
{
    if ((gw_op_decides(op) || op->plane == GW_PLANE_MEAN) && !tensor->staged)
        return "nothing is staged; call gw_stage() first";
    if (tensor->staged && gw_op_pushes(op))
        return "a step is staged; call gw_apply() or gw_discard() first";
    if (tensor->trainer->passed.status && gw_op_pushes(op))
        return tensor->trainer->passed.text;
    return NULL;
}

static void start_request(gw_handle *tensor, gw_op *op)
{
    tensor->missed = tensor->overflow = 0;
    if (!tensor->ready)
        tell_coordinator(tensor, GW_MSG_ASK_FIRST,
                         op->kind == GW_OP_INIT ? GW_FIRST_OFFER
                         : gw_op_pushes(op)     ? GW_FIRST_PUSH
                                                : GW_FIRST_READ);
    else if (op->lease) /* no step or checkpoint can see a part of a put, so it takes no locks */
        start(tensor, GW_SUPPLYING);
    else if (tensor->spec.options.mode == GW_MODE_ROUNDS && op->kind != GW_OP_STORE)
        gw_site_start(tensor);
    else if (gw_op_pushes(op) && !tensor->entered)
        start(tensor, GW_ENTERING);
    else if (gw_op_pushes(op))
        start_push(tensor, op);
    else if (gw_op_decides(op))
        start_decision(tensor, op);
    else if (op->kind == GW_OP_STORE && !tensor->split)
        gw_store_start(tensor);
    else
        start_transfer(tensor, op);
}

static bool has_second_request(const gw_handle *tensor)
{
    return tensor->ops.next->next != &tensor->ops;
}

/* Once its last request has ended, the handle may be freed. */
static void proceed(gw_handle *tensor)
{
    for (const char *why; (why = out_of_turn(tensor, gw_running(tensor)));) {
        gw_error err;
        bool more = has_second_request(tensor);
        gw_error_set(&err, GW_ERR_INVALID, "on '%s', %s", tensor->spec.name, why);
        end_request(tensor, err.status, err.text);
        if (!more)
            return;
    }
    if (gw_running(tensor)->only_offers && tensor->ready) /* another rank has supplied the values */
        gw_handle_finish(tensor, NULL);
    else
        start_request(tensor, gw_running(tensor));
}

void gw_handle_submit(gw_op *op)
{
    gw_handle *tensor = op->tensor;
    gw_list_add(&tensor->ops, &op->link);
    tensor->trainer->unfinished++;
    tensor->pushes_queued += gw_op_pushes(op);
    if (op->kind == GW_OP_DECLARE) /* the rest of it: asking for the hyperparameters */
        start(tensor, GW_ENTERING);
    else if (tensor->stage == GW_IDLE)
        proceed(tensor);
}

void gw_handle_finish(gw_handle *tensor, const gw_error *outcome)
{
    gw_error err;
    bool more = has_second_request(tensor);
    if (!outcome && tensor->verdict)
        gw_handle_explain(tensor, &err);
    end_request(tensor, outcome ? outcome->status : tensor->verdict,
                (outcome ? outcome : &err)->text);
    if (more)
        proceed(tensor);
}

static void finish(gw_handle *tensor)
{
    gw_handle_finish(tensor, NULL);
}

void gw_handle_verdict(gw_handle *tensor, const gw_first *verdict)
{
    if (tensor->stage != GW_ASKING)
        return;
    if (verdict->kind == GW_FIRST_READY) {
        tensor->ready = true;
        proceed(tensor);
    } else if (verdict->kind == GW_FIRST_SUPPLY && gw_running(tensor)->kind == GW_OP_INIT) {
        tensor->attempt = verdict->attempt;
        start(tensor, GW_SUPPLYING);
    } else {
        tensor->verdict = GW_ERR_NO_VALUES;
        if (gw_op_ends_step(gw_running(tensor)))
            gw_group_arrive(tensor);
        finish(tensor);
    }
}

/* Under async, `next` counts this trainer's own pushes, whatever the tensor's step. */
static void catch_up(gw_handle *tensor, uint64_t step)
{
    if (!tensor->staged && !gw_handle_async(tensor))
        gw_jump_to(tensor, step);
}

static void moved(gw_handle *tensor)
{
    gw_op *op = gw_running(tensor);
    /* A mean takes a push even while it has no values to give back. */
    bool refused =
        tensor->verdict == GW_ERR_NO_VALUES && tensor->spec.options.rule != GW_RULE_AVERAGE;
    tensor->staged &= !gw_op_ends_step(op);
    if (gw_op_ends_step(op) && !refused) {
        tensor->pushed = ++tensor->next;
        tensor->clock++;
        gw_barrier_count_step(tensor);
        catch_up(tensor, tensor->reached);
    }
    if (tensor->pulled != GW_NO_STEP && (op->plane == GW_PLANE_VALUES || tensor->split) &&
        tensor->verdict != GW_ERR_NO_VALUES) {
        tensor->step = tensor->pulled;
        catch_up(tensor, tensor->pulled);
    }
    if (tensor->split)
        gw_rows_finish(tensor);
    finish(tensor);
}

static void staged(gw_handle *tensor)
{
    tensor->staged = true;
    if (tensor->squares.nonfinite && tensor->spec.options.nonfinite == GW_NONFINITE_ERROR)
        gw_handle_note_failure(tensor, GW_ERR_NONFINITE, 0, "");
    if (gw_running(tensor)->kind == GW_OP_STAGE) {
        tensor->norm = gw_squares_root(&tensor->squares);
        tensor->has_mean = tensor->any_gradient;
        finish(tensor);
    } else {
        tensor->stage = GW_WAITING;
        gw_group_arrive(tensor);
    }
}

void gw_handle_stage_done(gw_handle *tensor)
{
    if (tensor->stage == GW_SUPPLYING && !gw_running(tensor)->lease) {
        tell_coordinator(tensor, GW_MSG_SUPPLIED, 0);
    } else if (gw_running(tensor)->kind == GW_OP_DECLARE || gw_running(tensor)->lease) {
        finish(tensor);
    } else if (tensor->stage == GW_ENTERING) {
        tensor->entered = tensor->has_entered = true;
        proceed(tensor);
    } else if (tensor->stage == GW_UPLOADING || tensor->stage == GW_FETCHING) {
        gw_site_stage_done(tensor);
    } else if (tensor->stage == GW_STORING) {
        gw_store_phase_done(tensor);
    } else if (tensor->stage == GW_STAGING) {
        staged(tensor);
    } else {
        moved(tensor);
    }
}
