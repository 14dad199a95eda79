#include "client/core/requests/rounds.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/core/requests/site.h"
#include "client/core/requests/tensor.h"
#include "client/core/transfer/feedback.h"
#include "client/core/transfer/send.h"

static void end_request(gw_handle *tensor, const gw_error *outcome)
{
    gw_list_remove(&tensor->site->waiting);
    free(tensor->site->outcome_text);
    tensor->site->outcome_text = NULL;
    tensor->site->outcome = GW_OK;
    gw_handle_finish(tensor, outcome);
}

static void move(gw_handle *tensor, gw_handle_state state)
{
    gw_list_remove(&tensor->site->waiting);
    gw_transfer_start(tensor, state);
}

/* ---- Requests that could never end ---- */

/* Whether the program waits for the tensor with no time limit. */
static bool is_blocked(const gw_handle *tensor)
{
    GW_LIST_EACH (op, &tensor->ops, const gw_op, link)
        if (op->blocked)
            return true;
    return !gw_list_empty(&tensor->trainer->queued); /* a barrier or close waits for everything */
}

/* A tensor of the model that is not in the running upload, and has no push on its way; or NULL. */
static const gw_handle *find_unpushed(const gw_trainer *t)
{
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_site_model_tensor(t, id);
        if (tensor && !tensor->pushes_queued &&
            !(tensor->pushes_made && gw_list_empty(&t->queued)) &&
            !(gw_site_uploading(t) && tensor->site->upload == t->site->serial))
            return tensor;
    }
    return NULL;
}

static bool refuse_if_endless(gw_handle *tensor)
{
    const gw_handle *unpushed = is_blocked(tensor) ? find_unpushed(tensor->trainer) : NULL;
    gw_error err;
    if (!unpushed)
        return false;
    gw_error_set(&err, GW_ERR_INVALID,
                 "waiting for the new values of '%s' would never end: a round needs a site's whole "
                 "model, and '%s' is not pushed; push every tensor before pulling any, or start "
                 "every exchange with a request before waiting for one%s",
                 tensor->spec.name, unpushed->spec.name,
                 tensor->site->to_push ? "" : " (its own push stands)");
    end_request(tensor, &err);
    return true;
}

static void refuse_if_second(gw_handle *tensor)
{
    const gw_handle *unpushed = find_unpushed(tensor->trainer);
    gw_error err;
    if (!unpushed)
        return;
    gw_error_set(&err, GW_ERR_INVALID,
                 "'%s' is already pushed in round %" PRIu64
                 ", and '%s' is not; push every tensor once in each round",
                 tensor->spec.name, tensor->trainer->site->round, unpushed->spec.name);
    end_request(tensor, &err);
}

/* ---- Pushing ---- */

static void end_push(gw_handle *tensor)
{
    const gw_error *failure = &tensor->trainer->site->failure;
    if (gw_running(tensor)->kind == GW_OP_PUSH) {
        end_request(tensor, failure);
        return;
    }
    tensor->site->outcome = failure->status;
    tensor->site->outcome_text = failure->status ? strdup(failure->text) : NULL;
    gw_site_wait(tensor);
}

static void join_upload(gw_handle *tensor)
{
    const gw_site *site = tensor->trainer->site;
    tensor->site->to_push = false;
    tensor->site->upload = site->serial;
    tensor->site->closed = site->round + 1;
    tensor->site->pulled = 0;
}

static gw_status check_push(const gw_handle *tensor, gw_error *err)
{
    const gw_site *site = tensor->trainer->site;
    double weight = gw_running(tensor)->weight;
    if (weight != site->weight)
        return gw_fail(err, GW_ERR_INVALID,
                       "the push to '%s' has weight %g, and this site's first in round %" PRIu64
                       " had %g; a site has one weight in a round",
                       tensor->spec.name, weight, site->round, site->weight);
    return gw_feedback_check(tensor, site->round, err);
}

/*
 * Whether the tensor's next push belongs to a later upload. One that a failed upload left out is
 * past it too, once it has been pulled.
 */
static bool is_past_upload(const gw_handle *tensor)
{
    const gw_site *site = tensor->trainer->site;
    return tensor->site->upload == site->serial ||
           (site->state == GW_UPLOAD_OVER && tensor->site->pulled > site->round + 1);
}

static void try_push(gw_handle *tensor)
{
    gw_site *site = tensor->trainer->site;
    const gw_op *op = gw_running(tensor);
    bool past = site->state == GW_NO_UPLOAD || is_past_upload(tensor);
    gw_error err;
    if (gw_spec_is_scratch(&tensor->spec)) {
        gw_error_set(&err, GW_ERR_INVALID,
                     "'%s' is a scratch tensor, which rounds leave out; give it another name",
                     tensor->spec.name);
        end_request(tensor, &err);
        return;
    }
    if (site->state == GW_UPLOAD_OVER && !past) {
        join_upload(tensor);
        end_push(tensor);
        return;
    }
    if (op->kind == GW_OP_EXCHANGE && refuse_if_endless(tensor))
        return;
    if (!gw_site_uploading(tensor->trainer)) {
        gw_site_try_begin_upload(tensor->trainer, op->weight);
    } else if (past) {
        refuse_if_second(tensor);
    } else if (site->state == GW_UPLOAD_SENDING && check_push(tensor, &err)) {
        end_request(tensor, &err);
    } else if (site->state == GW_UPLOAD_SENDING) {
        join_upload(tensor);
        site->running++;
        tensor->next = site->round;
        move(tensor, GW_UPLOADING);
    }
}

/* Fails the upload because of this tensor's result. */
static void blame(gw_handle *tensor)
{
    const char *name = tensor->spec.name;
    gw_error why;
    if (tensor->result.status == GW_ERR_NONFINITE)
        gw_error_set(&why, tensor->result.status, "'%s' has a NaN or infinity %s index %" PRIu64,
                     name, tensor->spec.options.compress ? "in the 256 elements from" : "at",
                     tensor->result.detail);
    else if (tensor->result.status == GW_ERR_NO_VALUES)
        gw_error_set(&why, tensor->result.status, "'%s' has no values yet; call gw_init() first",
                     name);
    else
        gw_error_set(&why, tensor->result.status, "a server could not take '%s': %s", name,
                     tensor->result.text ? tensor->result.text : "");
    gw_site_fail_upload(tensor->trainer, why.status, why.text);
}

static void uploaded(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    gw_site *site = t->site;
    site->running--;
    site->changed |= site->state == GW_UPLOAD_OVER;
    if (tensor->result.status && site->state == GW_UPLOAD_SENDING)
        blame(tensor);
    tensor->result.status = GW_OK;
    tensor->next = 0;
    if (site->state == GW_UPLOAD_SENDING)
        gw_feedback_pushed(tensor);
    if (site->state != GW_UPLOAD_SENDING || --site->unsent) {
        end_push(tensor);
        return;
    }
    gw_site_offer_upload(t, tensor);
}

/* ---- Pulling ---- */

static void try_pull(gw_handle *tensor)
{
    const gw_trainer *t = tensor->trainer;
    if (t->round >= GW_MAX(tensor->site->closed, t->site->earliest)) {
        tensor->pushed = t->round;
        move(tensor, GW_FETCHING);
    } else if (t->site->state == GW_UPLOAD_SENDING) {
        refuse_if_endless(tensor);
    }
}

static void fetched(gw_handle *tensor)
{
    gw_site_tensor *own = tensor->site;
    bool has_values = (!tensor->result.status || tensor->result.status == GW_ERR_OVERFLOW) &&
                      gw_running(tensor)->plane == GW_PLANE_VALUES;
    gw_error outcome;
    gw_error_set(&outcome, own->outcome, "%s", own->outcome_text ? own->outcome_text : "");
    if (has_values) {
        tensor->step = tensor->pulled;
        own->pulled = tensor->pulled + 1;
        gw_feedback_pulled(tensor, own->upload == tensor->trainer->site->accepted, &outcome);
    }
    end_request(tensor, tensor->result.status ? NULL : &outcome);
}

/* ---- Events ---- */

void gw_site_transfer_done(gw_handle *tensor)
{
    (tensor->state == GW_UPLOADING ? uploaded : fetched)(tensor);
}

void gw_site_progress(gw_trainer *t)
{
    while (t->site->changed && !t->leaving) {
        gw_link waiting;
        t->site->changed = false;
        gw_list_take(&waiting, &t->site->waiting);
        for (gw_link *link; (link = gw_list_pop(&waiting));) {
            gw_handle *tensor = GW_OWNER(link, gw_site_tensor, waiting)->tensor;
            gw_list_add(&t->site->waiting, link);
            (tensor->site->to_push ? try_push : try_pull)(tensor);
        }
    }
}

/* Nothing has been sent, so the program may mend its model and start over. */
static void refuse_upload(gw_trainer *t, const gw_round_body *answer)
{
    gw_error err;
    gw_link waiting;
    gw_error_set(&err, (gw_status)answer->status, "%s", answer->text);
    t->site->state = GW_NO_UPLOAD;
    gw_list_take(&waiting, &t->site->waiting);
    for (gw_link *link; (link = gw_list_pop(&waiting));) {
        gw_handle *tensor = GW_OWNER(link, gw_site_tensor, waiting)->tensor;
        if (tensor->site->to_push)
            end_request(tensor, &err);
        else
            gw_site_wait(tensor);
    }
}

static void on_upload(gw_trainer *t, const gw_round_body *answer)
{
    if (answer->status == GW_ERR_LATE)
        gw_site_fail_upload(t, GW_ERR_LATE, "");
    else if (answer->status)
        refuse_upload(t, answer);
    else
        t->site->state = GW_UPLOAD_SENDING;
}

static void on_uploaded(gw_trainer *t, const gw_round_body *answer)
{
    if (answer->status) {
        gw_site_fail_upload(t, GW_ERR_LATE, "");
    } else {
        t->site->accepted = t->site->serial;
        gw_site_end_upload(t);
    }
    end_push(t->site->last);
}

/*
 * The round has missed its quorum. The pushes have all succeeded by now, so each tensor's next pull
 * reports it.
 */
static void abandon_upload(gw_trainer *t, const gw_round_body *body)
{
    t->site->accepted = 0;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        gw_handle *tensor = gw_handle_at(t, id);
        if (!tensor)
            continue;
        free(tensor->site->outcome_text);
        tensor->site->outcome = (gw_status)body->status;
        tensor->site->outcome_text = strdup(body->text);
    }
}

static void on_round(gw_trainer *t, const gw_round_body *body)
{
    if (!t->lanes) /* this ROUND came with the admission */
        t->site->earliest = body->number;
    if (body->status != GW_ERR_NO_VALUES && t->round_closed)
        t->round_closed(t, body->number - 1, body->list);
    if (body->status == GW_ERR_QUORUM && t->site->state == GW_UPLOAD_OVER &&
        t->site->accepted == t->site->serial && t->site->round + 1 == body->number)
        abandon_upload(t, body);
    t->round = body->number;
    if (t->site->state == GW_UPLOAD_SENDING)
        gw_site_fail_upload(t, GW_ERR_LATE, "");
}

void gw_site_message(gw_trainer *t, const gw_msg *msg)
{
    if (msg->type == GW_MSG_ROUND)
        on_round(t, &msg->round);
    else if (msg->type == GW_MSG_UPLOAD && t->site->state == GW_UPLOAD_ASKED)
        on_upload(t, &msg->round);
    else if (msg->type == GW_MSG_UPLOADED && t->site->state == GW_UPLOAD_OFFERED)
        on_uploaded(t, &msg->round);
    t->site->changed = true;
}

void gw_site_tick(gw_trainer *t)
{
    t->site->changed = true;
}
