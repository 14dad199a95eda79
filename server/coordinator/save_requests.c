/* The queue of checkpoints that are wanted, and the step at which a periodic one falls due. */
#include "server/coordinator/saving.h"

#include <stdlib.h>

static void tell_asker(const gw_save_request *request, const gw_msg *msg)
{
    if (request->member && request->member->incarnation == request->incarnation)
        gw_member_tell(request->member, msg);
    else if (request->visitor)
        gw_conn_send(request->visitor->conn, msg);
}

static void answer(const gw_save_request *request, gw_status status, const char *text)
{
    tell_asker(request, &(gw_msg){.type = GW_MSG_SAVED, .outcome = {request->id, status, text}});
}

static const char *why_not(const gw_coordinator *c, const gw_save_request *request,
                           const char *directory)
{
    if (!*directory)
        return "name a directory, or start the job with checkpoint_dir";
    if ((gw_in_rounds(c) || (request->member && request->member->site.serial)) &&
        !*c->settings->checkpoint_root && strcmp(directory, c->settings->checkpoint_dir) != 0)
        return "a site may not choose where the servers write: name no directory, or start the job "
               "with checkpoint_root";
    if (c->phase != GW_RUNNING && c->phase != GW_LINGERING && c->phase != GW_HALTED &&
        request->reason != GW_SAVE_TRIAL)
        return c->phase == GW_ENDED ? "the job has ended" : "the job has not started yet";
    if (request->reason == GW_SAVE_ASKED && c->saver.request_count >= c->trainer_count + 64)
        return "too many checkpoints are already waiting their turn";
    return NULL;
}

static void remember_answer(gw_saver *saver, uint64_t id, gw_status status, const char *text)
{
    gw_save_answer *answers = saver->answers;
    free(answers[GW_SAVE_ANSWERS - 1].text);
    memmove(answers + 1, answers, (GW_SAVE_ANSWERS - 1) * sizeof *answers);
    answers[0] = (gw_save_answer){id, status, strdup(text)};
}

/* An operator that has lost its connection, or its coordinator, asks again with the same id. */
static bool asked_before(gw_saver *saver, const gw_save_request *request)
{
    GW_LIST_EACH (earlier, &saver->requests, gw_save_request, link) {
        if (!earlier->member && earlier->id == request->id) {
            earlier->visitor = request->visitor;
            return true;
        }
    }
    for (const gw_save_answer *a = saver->answers; a < saver->answers + GW_SAVE_ANSWERS; a++) {
        if (a->id == request->id) {
            answer(request, a->status, a->text);
            return true;
        }
    }
    return false;
}

void gw_saver_ask(gw_coordinator *c, gw_save_request request, const char *directory)
{
    if (request.visitor && request.id && asked_before(&c->saver, &request))
        return;
    if (c->phase == GW_HALTED && !c->saver.signalled) {
        answer(&request, c->outcome.failure.status, c->outcome.failure.text);
        return;
    }
    directory = *directory ? directory : c->settings->checkpoint_dir;
    const char *refusal = why_not(c, &request, directory);
    gw_save_request *queued = refusal ? NULL : malloc(sizeof *queued);
    request.directory = queued ? strdup(directory) : NULL;
    if (!request.directory) {
        gw_error err;
        gw_error_set(&err, GW_ERR_INVALID, "cannot save a checkpoint: %s",
                     refusal ? refusal : "out of memory");
        answer(&request, err.status, err.text);
        if (request.reason != GW_SAVE_ASKED)
            gw_coordinator_fail(c, GW_ERR_JOB, "%s", err.text);
        free(queued);
        return;
    }
    *queued = request;
    gw_list_add(&c->saver.requests, &queued->link);
    c->saver.request_count++;
    gw_saver_hasten(c);
}

void gw_saver_forget_visitor(gw_coordinator *c, const gw_visitor *visitor)
{
    GW_LIST_EACH (request, &c->saver.requests, gw_save_request, link)
        if (request->visitor == visitor)
            request->visitor = NULL;
}

void gw_save_release_asker(gw_coordinator *c)
{
    gw_save_request *request = gw_save_current(c);
    if (request->member && !request->released)
        tell_asker(request, &(gw_msg){.type = GW_MSG_SAVING, .save.id = request->id});
    request->released = true;
}

bool gw_saver_pins_layout(const gw_coordinator *c)
{
    return c->saver.request_count && gw_save_current(c)->member && gw_save_current(c)->released;
}

static void forget_current(gw_saver *saver)
{
    gw_save_request *request = GW_OWNER(gw_list_pop(&saver->requests), gw_save_request, link);
    saver->request_count--;
    free(request->directory);
    free(request);
}

void gw_save_answer_current(gw_coordinator *c, gw_status status, const char *text)
{
    const gw_save_request *request = gw_save_current(c);
    answer(request, status, text);
    if (!request->member && request->id)
        remember_answer(&c->saver, request->id, status, text);
    forget_current(&c->saver);
}

void gw_save_requests_free(gw_saver *saver)
{
    while (!gw_list_empty(&saver->requests))
        forget_current(saver);
    for (size_t i = 0; i < GW_SAVE_ANSWERS; i++)
        gw_replace_text(&saver->answers[i].text, NULL);
}

/* ---- checkpoint_every ---- */

void gw_saver_arm(gw_coordinator *c, uint64_t step)
{
    uint64_t every = c->settings->checkpoint_every;
    c->saver.gate = every ? (step / every + 1) * every : GW_NO_STEP;
    c->saver.gate_reached = false;
}

/* For rounds and asynchronous tensors, which have no iterations to pause between. */
void gw_saver_reached(gw_coordinator *c, uint64_t step)
{
    if (step < c->saver.gate || c->saver.gate_reached || !c->settings->checkpoint_every)
        return;
    c->saver.gate_reached = true;
    gw_saver_ask(c, (gw_save_request){.reason = GW_SAVE_PERIODIC}, "");
}

/* The step may lie below the gate, if the furthest tensor has stopped training. */
void gw_saver_due(gw_coordinator *c, uint64_t step)
{
    uint64_t every = c->settings->checkpoint_every;
    if (!every || c->saver.gate_reached || step / every + 1 == c->saver.gate / every)
        return;
    c->saver.gate = step - step % every;
    gw_saver_reached(c, step);
}

void gw_save_pass_gate(gw_coordinator *c)
{
    gw_save_request *request = gw_save_current(c);
    if (request->reason == GW_SAVE_PERIODIC && !request->passed)
        gw_saver_arm(c, GW_MAX(c->saver.gate, c->saver.step)); /* async may be far beyond it */
    request->passed = true;
}
