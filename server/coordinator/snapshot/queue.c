#include "server/coordinator/snapshot/queue.h"

#include <stdlib.h>
#include <string.h>

#include "server/coordinator/members/outcome.h"

void gw_save_queue_init(gw_save_queue *queue)
{
    gw_list_init(&queue->requests);
    queue->next_periodic = GW_NO_STEP;
}

static void tell_asker(gw_save_queue *queue, const gw_save_request *request, const gw_msg *msg)
{
    const gw_caller *caller = gw_callers_find(queue->callers, request->caller);
    if (request->member && request->member->incarnation == request->incarnation)
        gw_member_tell(request->member, msg);
    else if (caller)
        gw_conn_send(caller->conn, msg);
}

static void answer(gw_save_queue *queue, const gw_save_request *request, gw_status status,
                   const char *text)
{
    tell_asker(queue, request,
               &(gw_msg){.type = GW_MSG_SAVED, .outcome = {request->id, status, text}});
}

static const char *why_not(const gw_save_queue *queue, const gw_save_request *request,
                           const char *directory)
{
    const gw_job *job = queue->job;
    if (!*directory)
        return "name a directory, or start the job with checkpoint_dir";
    if ((gw_in_rounds(job) || (request->member && request->member->site.serial)) &&
        !*job->settings->job.checkpoint_root &&
        strcmp(directory, job->settings->job.checkpoint_dir) != 0)
        return "a site may not choose where the servers write: name no directory, or start the job "
               "with checkpoint_root";
    if (job->phase != GW_RUNNING && job->phase != GW_LINGERING && job->phase != GW_HALTED &&
        request->reason != GW_SAVE_TRIAL)
        return job->phase == GW_ENDED ? "the job has ended" : "the job has not started yet";
    if (request->reason == GW_SAVE_ASKED && queue->count >= queue->members->trainer_count + 64)
        return "too many checkpoints are already waiting their turn";
    return NULL;
}

static void remember_answer(gw_save_queue *queue, uint64_t id, gw_status status, const char *text)
{
    gw_save_answer *answers = queue->answers;
    free(answers[GW_SAVE_ANSWERS - 1].text);
    memmove(answers + 1, answers, (GW_SAVE_ANSWERS - 1) * sizeof *answers);
    answers[0] = (gw_save_answer){id, status, strdup(text)};
}

/* An operator that has lost its connection, or its coordinator, asks again with the same id. */
static bool asked_before(gw_save_queue *queue, const gw_save_request *request)
{
    GW_LIST_EACH (earlier, &queue->requests, gw_save_request, link) {
        if (!earlier->member && earlier->id == request->id) {
            earlier->caller = request->caller;
            return true;
        }
    }
    for (const gw_save_answer *a = queue->answers; a < queue->answers + GW_SAVE_ANSWERS; a++) {
        if (a->id == request->id) {
            answer(queue, request, a->status, a->text);
            return true;
        }
    }
    return false;
}

bool gw_save_queue_add(gw_save_queue *queue, gw_save_request request, const char *directory)
{
    gw_job *job = queue->job;
    if (request.caller && request.id && asked_before(queue, &request))
        return false;
    if (job->phase == GW_HALTED && !job->stop.signalled) {
        answer(queue, &request, job->outcome.failure.status, job->outcome.failure.text);
        return false;
    }
    directory = *directory ? directory : job->settings->job.checkpoint_dir;
    const char *refusal = why_not(queue, &request, directory);
    gw_save_request *queued = refusal ? NULL : malloc(sizeof *queued);
    request.directory = queued ? strdup(directory) : NULL;
    if (!request.directory) {
        gw_error err;
        gw_error_set(&err, GW_ERR_INVALID, "cannot save a checkpoint: %s",
                     refusal ? refusal : "out of memory");
        answer(queue, &request, err.status, err.text);
        if (request.reason != GW_SAVE_ASKED)
            gw_fail_job(queue->members, GW_ERR_JOB, "%s", err.text);
        free(queued);
        return false;
    }
    *queued = request;
    queued->link = (gw_link){0};
    gw_list_add(&queue->requests, &queued->link);
    queue->count++;
    return true;
}

void gw_save_release_asker(gw_save_queue *queue)
{
    gw_save_request *request = gw_save_current(queue);
    if (request->member && !request->released)
        tell_asker(queue, request, &(gw_msg){.type = GW_MSG_SAVING, .save.id = request->id});
    request->released = true;
}

bool gw_save_pins_layout(const gw_save_queue *queue)
{
    return queue->count && gw_save_current(queue)->member && gw_save_current(queue)->released;
}

static void forget_current(gw_save_queue *queue)
{
    gw_save_request *request = GW_OWNER(gw_list_pop(&queue->requests), gw_save_request, link);
    queue->count--;
    free(request->directory);
    free(request);
}

void gw_save_answer_current(gw_save_queue *queue, gw_status status, const char *text)
{
    const gw_save_request *request = gw_save_current(queue);
    answer(queue, request, status, text);
    if (!request->member && request->id)
        remember_answer(queue, request->id, status, text);
    forget_current(queue);
}

void gw_save_queue_clear(gw_save_queue *queue)
{
    while (!gw_list_empty(&queue->requests))
        forget_current(queue);
    for (size_t i = 0; i < GW_SAVE_ANSWERS; i++)
        gw_replace_text(&queue->answers[i].text, NULL);
}

/* ---- checkpoint_every ---- */

void gw_save_schedule_after(gw_save_queue *queue, uint64_t step)
{
    uint64_t every = queue->job->settings->job.checkpoint_every;
    queue->next_periodic = every ? (step / every + 1) * every : GW_NO_STEP;
    queue->periodic_due = false;
}

void gw_save_reschedule(gw_save_queue *queue)
{
    gw_save_request *request = gw_save_current(queue);
    /* Asynchronous tensors may be far beyond the step that was due. */
    if (request->reason == GW_SAVE_PERIODIC && !request->rescheduled)
        gw_save_schedule_after(queue, GW_MAX(queue->next_periodic, queue->contents->step));
    request->rescheduled = true;
}
