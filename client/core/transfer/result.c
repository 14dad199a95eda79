#include "client/core/transfer/result.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/core/base/member.h"
#include "client/core/transfer/split.h"

static bool outranks(gw_status status, gw_status kept)
{
    if (kept == GW_ERR_NONFINITE && (status == GW_ERR_MISMATCH || status == GW_ERR_OVERFLOW))
        return true;
    return !kept || kept == GW_ERR_LATE || status == GW_ERR_NO_VALUES;
}

void gw_result_note_failure(gw_handle *tensor, gw_status status, uint64_t detail, const char *text)
{
    tensor->result.missed += status == GW_ERR_LATE ? detail : 0;
    if (status == tensor->result.status) {
        tensor->result.detail = GW_MIN(tensor->result.detail, detail);
    } else if (outranks(status, tensor->result.status)) {
        tensor->result.status = status;
        tensor->result.detail = detail;
        free(tensor->result.text);
        tensor->result.text = strdup(text);
    }
}

void gw_result_note_failed_done(gw_handle *tensor, const gw_done_body *done)
{
    gw_result_note_failure(tensor, (gw_status)done->status,
                           done->status == GW_ERR_LATE ? done->missed : done->nonfinite_at,
                           done->text);
}

/*
 * Reading and writing state is how a program mends an overflow, so those requests succeed. The
 * exception is a write of a master copy that does not fit the type of the values.
 */
void gw_result_note_overflow(gw_handle *tensor, uint32_t overflow, uint64_t row)
{
    const gw_op *op = gw_running(tensor);
    bool writes_master = op->kind == GW_OP_STORE && op->plane == GW_PLANE_MASTER && !tensor->split;
    bool mends = op->exact || (tensor->split && !gw_op_pushes(op)) || op->plane == GW_PLANE_UPDATES;
    if (tensor->state == GW_UPLOADING) /* the round's pull reports it */
        return;
    uint32_t what = overflow & (writes_master ? 1U << GW_PLANE_VALUES : mends ? 0 : ~0U);
    tensor->result.overflow |= what;
    if (what)
        gw_result_note_failure(tensor, GW_ERR_OVERFLOW, row, "");
}

/* ---- In words ---- */

static uint64_t step_of(const gw_handle *tensor)
{
    return tensor->staged ? tensor->next : tensor->pushed - 1;
}

#define SAY(...) gw_append(err->text, sizeof err->text, __VA_ARGS__)

static void say_refused(const gw_handle *tensor, gw_error *err)
{
    SAY("the gradient of '%s' has a NaN or infinity", tensor->spec.name);
    if (tensor->spec.options.wire)
        SAY(", or a number too large for wire=%s,", gw_dtype_name(tensor->spec.options.wire));
    SAY(" at index %" PRIu64 " in %s %" PRIu64 "; the whole push counted with weight zero",
        gw_running(tensor)->refused_at, gw_handle_async(tensor) ? "this rank's push" : "step",
        step_of(tensor));
}

static void say_late(const gw_handle *tensor, gw_error *err)
{
    const gw_op *op = gw_running(tensor);
    if (op->kind == GW_OP_PULL || op->kind == GW_OP_STORE)
        SAY("step %" PRIu64 " of '%s' has closed without this trainer's decision, so %s; end it "
            "with gw_apply() or gw_discard()",
            step_of(tensor), tensor->spec.name,
            op->kind == GW_OP_PULL ? "its mean is gone" : "this call has changed nothing");
    else if (tensor->spec.options.quorum)
        SAY("the push to '%s' was late: step %" PRIu64 " reached its quorum without it in %" PRIu64
            " of %" PRIu64 " chunks",
            tensor->spec.name, step_of(tensor), tensor->result.missed, tensor->layout.chunks);
    else
        SAY("step %" PRIu64 " of '%s' was discarded: this trainer is a replacement that was out of "
            "step, and the step held up others",
            step_of(tensor), tensor->spec.name);
}

static void say_overflowed(const gw_handle *tensor, gw_error *err)
{
    const gw_spec *spec = &tensor->spec;
    const char *before = " in its";
    if (tensor->result.overflow == GW_OVERFLOW_WIRE) {
        SAY("a value of '%s' is too large for wire=%s, and arrived as an infinity; the servers' "
            "values are sound, so declare it with a wider wire",
            spec->name, gw_dtype_name(spec->options.wire));
        return;
    }
    SAY("an overflow has left '%s' with a NaN or infinity", spec->name);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        if (tensor->result.overflow >> plane & 1 && gw_plane_name(spec, plane)) {
            SAY("%s %s", before, gw_plane_name(spec, plane));
            before = " and";
        }
    }
    if (tensor->split && tensor->result.status == GW_ERR_OVERFLOW)
        SAY(" in the row of id %" PRIu64, tensor->result.detail);
    SAY(", and no checkpoint can be saved meanwhile; ");
    if (spec->options.rule == GW_RULE_AVERAGE)
        SAY("push smaller numbers or weights");
    else
        SAY("restore a checkpoint, or replace that and the rest of the optimizer's state with %s, "
            "and make the gradients or lr smaller",
            tensor->split ? "gw_write_rows()" : "gw_write_state()");
}

static void say_status(const gw_handle *tensor, gw_error *err)
{
    const char *name = tensor->spec.name, *said = tensor->result.text ? tensor->result.text : "";
    switch (tensor->result.status) {
    case GW_ERR_NONFINITE:
        if (gw_running(tensor)->refused)
            say_refused(tensor, err);
        else if (gw_running(tensor)->kind == GW_OP_STORE)
            SAY("the replacement for the mean gradient of '%s' has a NaN or infinity, so step "
                "%" PRIu64 " changes nothing unless it is replaced again",
                name, step_of(tensor));
        else
            SAY("the mean gradient of '%s' has a NaN or infinity in step %" PRIu64
                ", so that step changes nothing; some rank's gradient has one, or the sum "
                "overflows",
                name, step_of(tensor));
        break;
    case GW_ERR_OVERFLOW:
        say_overflowed(tensor, err);
        break;
    case GW_ERR_LATE:
        say_late(tensor, err);
        break;
    case GW_ERR_MISMATCH:
        SAY("step %" PRIu64 " of '%s' changed nothing, because %s; call %s alike on every rank",
            step_of(tensor), name, said,
            strchr(said, '=') ? "gw_set()" : "gw_stage(), gw_apply() and gw_discard()");
        break;
    case GW_ERR_INVALID:
        SAY("%s", said);
        break;
    case GW_ERR_NO_VALUES:
        SAY("'%s' has no values yet; call gw_init() first", name);
        break;
    default:
        SAY("a server could not serve '%s': %s", name, said);
    }
}

/* Returns false for a failure that reads the same on a table as on a dense tensor. */
static bool say_of_table(const gw_handle *table, gw_error *err)
{
    const gw_op *op = gw_running(table);
    const char *said = table->result.text ? table->result.text : "out of memory";
    if (table->result.status == GW_ERR_NONFINITE)
        gw_error_set(
            err, table->result.status, "the %s of id %" PRIu64 " in '%s' has a NaN or infinity; %s",
            op->kind == GW_OP_PUSH ? "gradient" : "row", table->result.detail, table->spec.name,
            op->kind == GW_OP_PUSH ? "the whole push counted with weight zero"
                                   : "nothing of its batch was written");
    else if (table->result.status == GW_ERR_LIMIT)
        gw_error_set(err, table->result.status, "%s the table '%s': %s",
                     table->split->unread ? "cannot read" : "not every row went into",
                     table->spec.name, said);
    return table->result.status == GW_ERR_NONFINITE || table->result.status == GW_ERR_LIMIT;
}

void gw_result_explain(const gw_handle *tensor, gw_error *err)
{
    const struct {
        bool holds;
        gw_status status;
        void (*say)(const gw_handle *tensor, gw_error *err);
    } facts[] = {{gw_running(tensor)->refused, GW_ERR_NONFINITE, say_refused},
                 {tensor->result.overflow, GW_ERR_OVERFLOW, say_overflowed},
                 {tensor->result.missed, GW_ERR_LATE, say_late}};
    if (tensor->result.status == GW_ERR_JOB && tensor->trainer->halted) {
        *err = tensor->trainer->failure;
        return;
    }
    gw_error_set(err, tensor->result.status, "%s", "");
    if (!tensor->split || !say_of_table(tensor, err))
        say_status(tensor, err);
    for (size_t i = 0; i < GW_LENGTH(facts); i++) {
        if (facts[i].holds && facts[i].status != tensor->result.status) {
            SAY("; besides, ");
            facts[i].say(tensor, err);
        }
    }
}
