/* Checkpoints, one at a time: stage, freeze, cut, write, commit. engine/cut.c is the other side. */
#include "server/membership/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/random.h"

static gw_save_request *current(const gw_coordinator *c)
{
    return GW_OWNER(c->saver.requests.next, gw_save_request, link);
}

static void enter(gw_coordinator *c, gw_save_phase phase)
{
    c->saver.phase = phase;
    c->saver.since = gw_now(c);
    c->saver.unanswered = gw_view_engines_present(&c->view);
}

static void tell_engines(gw_coordinator *c, gw_msg_type type, const char *text, gw_bytes list)
{
    gw_tell_servers(c, &(gw_msg){.type = type,
                                 .save = {.id = c->saver.id,
                                          .step = c->saver.gate,
                                          .reason = current(c)->reason,
                                          .text = text,
                                          .list = list}});
}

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

/* ---- Requests ---- */

static const char *why_not(const gw_coordinator *c, const gw_save_request *request,
                           const char *directory)
{
    if (!*directory)
        return "name a directory, or start the job with checkpoint_dir";
    if (request->member && request->member->site.serial && !*c->settings->checkpoint_root &&
        strcmp(directory, c->settings->checkpoint_dir) != 0)
        return "a site with its own token may name a directory only if the job has checkpoint_root";
    if (c->phase != GW_RUNNING && c->phase != GW_LINGERING)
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
}

void gw_saver_arm(gw_coordinator *c, uint64_t step)
{
    uint64_t every = c->settings->checkpoint_every;
    c->saver.gate = every ? (step / every + 1) * every : GW_NO_STEP;
    c->saver.gate_reached = false;
}

/* Shards stop at the gate until this checkpoint is cut, so it falls on exactly that step. */
void gw_saver_reached(gw_coordinator *c, uint64_t step)
{
    if (step < c->saver.gate || c->saver.gate_reached || !c->settings->checkpoint_every)
        return;
    c->saver.gate_reached = true;
    gw_saver_ask(c, (gw_save_request){.reason = GW_SAVE_PERIODIC}, "");
}

static void pass_gate(gw_coordinator *c)
{
    gw_save_request *request = current(c);
    if (request->reason == GW_SAVE_PERIODIC && !request->passed)
        gw_saver_arm(c, GW_MAX(c->saver.gate, c->saver.step)); /* async may be far beyond it */
    request->passed = true;
}

static void end_for_stop(gw_coordinator *c, const char *cause, const char *then)
{
    if (c->phase == GW_LINGERING)
        gw_job_end(c, &(gw_error){GW_OK, "the job finished"});
    else
        gw_coordinator_fail(c, GW_ERR_JOB, "%s%s", cause, then);
}

void gw_coordinator_stop(gw_coordinator *c, const char *cause)
{
    gw_save_request request = {.reason = GW_SAVE_FINAL};
    if (c->saver.stop_cause)
        return;
    if (why_not(c, &request, c->settings->checkpoint_dir) ||
        !(c->saver.stop_cause = strdup(cause))) {
        end_for_stop(c, cause, "");
        return;
    }
    gw_log(c->config.log, GW_LOG_INFO, "%s; saving a checkpoint first", cause);
    gw_members_count_again(c); /* the cut must not wait for a replacement */
    gw_saver_ask(c, request, "");
}

void gw_saver_forget_visitor(gw_coordinator *c, const gw_visitor *visitor)
{
    GW_LIST_EACH (request, &c->saver.requests, gw_save_request, link)
        if (request->visitor == visitor)
            request->visitor = NULL;
}

/* ---- Ending a save ---- */

static void forget_attempt(gw_saver *saver)
{
    saver->phase = GW_SAVE_IDLE;
    saver->again = saver->recalling = false;
    free(saver->manifest.tensors);
    free(saver->manifest.parts);
    free(saver->manifest.attached);
    saver->manifest = (gw_manifest){0};
}

static void forget_current(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    gw_save_request *request = GW_OWNER(gw_list_pop(&saver->requests), gw_save_request, link);
    saver->request_count--;
    free(request->directory);
    free(request);
    forget_attempt(saver);
}

static bool in_checkpoint_dir(const gw_coordinator *c)
{
    return strcmp(current(c)->directory, c->settings->checkpoint_dir) == 0;
}

static void finish(gw_coordinator *c, const char *path)
{
    gw_saver *saver = &c->saver;
    gw_save_request *request = current(c);
    gw_status status = saver->trouble.status;
    gw_error then;
    if (status) {
        gw_error_set(&then, status, "the checkpoint in %s failed: %s", request->directory,
                     saver->trouble.text);
    } else {
        gw_error_set(&then, GW_OK, "saved step %" PRIu64 " as %s", saver->step, path);
        snprintf(saver->last, sizeof saver->last, "%s", path);
        if (in_checkpoint_dir(c)) {
            snprintf(c->outcome.checkpoint, sizeof c->outcome.checkpoint, "%s", path);
            saver->parent = gw_mix(gw_mix(c->config.job) + saver->id) | 1;
        }
    }
    gw_log(c->config.log, status ? GW_LOG_WARNING : GW_LOG_INFO, "%s", then.text);
    answer(request, status, status ? then.text : path);
    if (!request->member && request->id)
        remember_answer(saver, request->id, status, status ? then.text : path);
    if (request->reason == GW_SAVE_FINAL) {
        c->outcome.stopped_cleanly = !status && c->phase != GW_ENDED;
        gw_error_set(&then, status, "; %s", then.text);
        end_for_stop(c, saver->stop_cause, then.text);
    }
    forget_current(c);
    gw_catalog_sweep(c);
}

static void note_trouble(gw_coordinator *c, gw_status status, const char *text)
{
    gw_saver *saver = &c->saver;
    if (saver->trouble.status)
        return;
    gw_error_set(&saver->trouble, status, "%s", text);
    pass_gate(c);
    tell_engines(c, GW_MSG_THAW, "", (gw_bytes){0});
}

static void discard(gw_coordinator *c)
{
    for (gw_member *m = c->trainers; m < c->servers; m++)
        m->unsettled = false;
    enter(c, GW_SAVE_DISCARDING);
    c->config.host->discard(c->config.host, c->saver.staging);
}

/* No answer is awaited. An engine that is still writing puts off the next FREEZE by itself. */
void gw_saver_restart(gw_coordinator *c)
{
    if (!gw_save_with_engines(&c->saver))
        return;
    c->saver.again = !c->saver.trouble.status;
    tell_engines(c, GW_MSG_THAW, "", (gw_bytes){0});
    discard(c);
}

/* Whatever the last coordinator asked of the file system may or may not have happened. */
void gw_saver_recover(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    gw_coordinator_host *host = c->config.host;
    saver->since = gw_now(c);
    if (saver->phase == GW_SAVE_STAGING) {
        forget_attempt(saver);
    } else if (saver->phase == GW_SAVE_DISCARDING) {
        discard(c);
    } else if (saver->phase == GW_SAVE_COMMITTING) {
        saver->recalling = true;
        host->recall(host, current(c)->directory, saver->staging, saver->digest);
    } else {
        gw_saver_restart(c);
    }
}

/* ---- The phases ---- */

static void freeze(gw_coordinator *c, bool levelling)
{
    c->saver.id++;
    c->saver.levelling = levelling;
    gw_contents_reset(c);
    enter(c, GW_SAVE_FREEZING);
    tell_engines(c, GW_MSG_FREEZE, "", (gw_bytes){0});
}

static void cut(gw_coordinator *c)
{
    gw_buf list = {0};
    gw_contents_choose(c, &list);
    if (list.failed)
        gw_job_out_of_memory(c);
    pass_gate(c);
    enter(c, GW_SAVE_CUTTING);
    tell_engines(c, GW_MSG_CUT, "", gw_buf_bytes(&list));
    gw_contents_ask_trainers(c);
    gw_buf_free(&list);
}

static void start_writing(gw_coordinator *c)
{
    gw_manifest *manifest = &c->saver.manifest;
    manifest->parts = calloc(c->view.engine_count, sizeof *manifest->parts);
    if (!manifest->parts)
        gw_job_out_of_memory(c);
    enter(c, GW_SAVE_WRITING);
    tell_engines(c, GW_MSG_WRITE, c->saver.staging, (gw_bytes){0});
    if (current(c)->member && !current(c)->released)
        tell_asker(current(c), &(gw_msg){.type = GW_MSG_SAVING, .save.id = current(c)->id});
    current(c)->released = true;
}

/*
 * A trainer that has not settled long after the cut is waiting too, perhaps for the one that asked.
 */
static void try_commit(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    bool patient = !saver->trouble.status &&
                   gw_now(c) - saver->since < GW_SECOND + 2 * c->settings->dead_after;
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        if (m->unsettled && patient)
            return;
        m->unsettled = false;
    }
    if (saver->trouble.status || gw_contents_describe(c, &saver->trouble)) {
        discard(c);
        return;
    }
    enter(c, GW_SAVE_COMMITTING);
    saver->digest = gw_manifest_digest(&saver->manifest);
    saver->commit_mark = gw_journal_mark(c);
}

/* A successor must know to look for this checkpoint, or it would save a second. */
static void commit_when_stored(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    if (!saver->commit_mark || !gw_journal_passed(c, saver->commit_mark))
        return;
    saver->commit_mark = 0;
    c->config.host->commit(c->config.host, current(c)->directory, saver->staging, &saver->manifest,
                           in_checkpoint_dir(c) ? c->settings->checkpoint_keep : 0);
}

/* Levelling is a guess that gives way to the exact steps; those arrive unless a lane is down. */
static void review_cut(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    gw_time waited = gw_now(c) - saver->since, patience = 2 * c->settings->dead_after;
    if (!saver->unanswered) {
        start_writing(c);
    } else if (saver->levelling && (waited > patience || !gw_count_trainers(c, GW_LIVE))) {
        tell_engines(c, GW_MSG_THAW, "", (gw_bytes){0});
        freeze(c, false);
    } else if (c->view.paused) {
        saver->since = gw_now(c);
    } else if (waited > patience + c->settings->lane_timeout) {
        note_trouble(c, GW_ERR_TIMEOUT,
                     "a step that had closed in some chunks did not close in the rest");
        discard(c);
    }
}

void gw_saver_review(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    while (saver->phase == GW_SAVE_IDLE && !gw_list_empty(&saver->requests) &&
           (!c->round.unapplied || c->phase == GW_ENDED)) {
        saver->trouble.status = GW_OK;
        if (c->phase == GW_ENDED) {
            answer(current(c), GW_ERR_JOB, c->outcome.failure.text);
            forget_current(c);
        } else {
            enter(c, GW_SAVE_STAGING);
            c->config.host->begin(c->config.host, current(c)->directory);
        }
    }
    if (gw_save_with_engines(saver) && c->phase == GW_ENDED) {
        note_trouble(c, GW_ERR_JOB, c->outcome.failure.text);
        discard(c);
    } else if (saver->phase == GW_SAVE_FREEZING && !saver->unanswered) {
        cut(c);
    } else if (saver->phase == GW_SAVE_CUTTING) {
        review_cut(c);
    } else if (saver->phase == GW_SAVE_WRITING && !saver->unanswered) {
        try_commit(c);
    }
    commit_when_stored(c);
}

void gw_coordinator_stored(gw_coordinator *c, const char *path, const gw_error *outcome)
{
    gw_saver *saver = &c->saver;
    if (outcome->status && saver->recalling)
        saver->again = true;
    else if (outcome->status)
        note_trouble(c, outcome->status, outcome->text);
    if (saver->phase == GW_SAVE_STAGING && !outcome->status) {
        snprintf(saver->staging, sizeof saver->staging, "%s", path);
        /* A trainer that asks is between its steps, until it is released. */
        freeze(c, !current(c)->member || current(c)->released);
    } else if (saver->again) {
        forget_attempt(saver);
    } else if (saver->phase == GW_SAVE_COMMITTING && outcome->status) {
        discard(c);
    } else {
        finish(c, path);
    }
    gw_job_review(c);
}

/* ---- Messages ---- */

/* In the order of the engines, some of which may have gone. */
static void add_part(gw_manifest *manifest, gw_ckpt_part part)
{
    size_t at = manifest->part_count++;
    for (; at && manifest->parts[at - 1].engine > part.engine; at--)
        manifest->parts[at] = manifest->parts[at - 1];
    manifest->parts[at] = part;
}

static bool on_engine_answer(gw_member *server, const gw_msg *msg, gw_save_phase phase)
{
    gw_coordinator *c = server->coordinator;
    gw_saver *saver = &c->saver;
    const gw_save *save = &msg->save;
    if (save->id != saver->id || saver->phase != phase) /* to an attempt that was given up */
        return true;
    if (!saver->unanswered || save->engine >= c->view.engine_count)
        return false;
    saver->unanswered--;
    if (phase != GW_SAVE_WRITING)
        return gw_contents_merge(c, save->list, phase == GW_SAVE_CUTTING);
    add_part(&saver->manifest, (gw_ckpt_part){save->engine, save->bytes, save->checksum});
    if (save->status) {
        gw_error err;
        gw_error_set(&err, (gw_status)save->status, "%s: %s", gw_member_name(server).text,
                     save->text);
        note_trouble(c, err.status, err.text);
    }
    return true;
}

static void on_server_save(gw_member *server, const gw_save *save)
{
    gw_coordinator *c = server->coordinator;
    gw_words cause = gw_member_name(server);
    gw_append(cause.text, sizeof cause.text, " was stopped by %s", save->text);
    if (save->reason != GW_SAVE_FINAL) {
        gw_saver_reached(c, save->step);
        return;
    }
    server->stopping = true;
    gw_coordinator_stop(c, cause.text);
}

static bool from_server(gw_member *server, const gw_msg *msg)
{
    switch (msg->type) {
    case GW_MSG_SAVE:
        on_server_save(server, &msg->save);
        return true;
    case GW_MSG_FROZEN:
        return on_engine_answer(server, msg, GW_SAVE_FREEZING);
    case GW_MSG_HELD:
        return on_engine_answer(server, msg, GW_SAVE_CUTTING);
    case GW_MSG_WRITTEN:
        return on_engine_answer(server, msg, GW_SAVE_WRITING);
    default:
        return false;
    }
}

bool gw_saver_message(gw_member *m, const gw_msg *msg)
{
    gw_coordinator *c = m->coordinator;
    const gw_save *save = &msg->save;
    if (m->role == GW_ROLE_SERVER)
        return from_server(m, msg);
    if (msg->type == GW_MSG_SAVE)
        gw_saver_ask(c,
                     (gw_save_request){.member = m, .incarnation = m->incarnation, .id = save->id},
                     save->text);
    else if (msg->type == GW_MSG_ATTACH && save->list.size <= GW_MAX_ATTACHED)
        gw_member_attach(m, save->step, save->list);
    else if (msg->type == GW_MSG_SETTLED)
        m->unsettled &= save->id != c->saver.id;
    else
        return false;
    return true;
}

void gw_saver_free(gw_coordinator *c)
{
    while (!gw_list_empty(&c->saver.requests))
        forget_current(c);
    gw_replace_text(&c->saver.stop_cause, NULL);
    for (size_t i = 0; i < GW_SAVE_ANSWERS; i++)
        gw_replace_text(&c->saver.answers[i].text, NULL);
}
