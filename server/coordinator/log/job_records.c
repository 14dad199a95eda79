#include "server/coordinator/log/job_records.h"

#include <stdlib.h>
#include <string.h>

#include "server/coordinator/control/gauges.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/log/record_fields.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/saver.h"
#include "server/coordinator/tensors/catalog.h"

void gw_code_stored_job(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    (void)index;
    uint32_t entries = gw_field_up_to(f, 1, (uint32_t)gw_entry_count(&c->catalog), GW_MAX_TENSORS);
    while (gw_fields_reading(f) && !c->catalog.entries.failed &&
           gw_entry_count(&c->catalog) < entries)
        gw_buf_add(&c->catalog.entries, &(gw_entry *){NULL}, sizeof(gw_entry *));
    gw_fields_require(f, gw_entry_count(&c->catalog) == entries);
    GW_FIELD_ENUM(f, 2, c->job.phase, GW_JOINING, GW_RESTORING, GW_RUNNING, GW_LINGERING, GW_ENDED,
                  GW_HALTED);
    GW_FIELD_UP_TO(f, 3, c->catalog.restore.loading, entries);
    GW_FIELD(f, 4, c->recovery.host);
    GW_FIELD(f, 5, c->job.view.barriers);
    GW_FIELD(f, 6, c->pause.stop_wait);
    GW_FIELD(f, 7, c->job.view.paused);
    GW_FIELD(f, 8, c->barriers.uneven);
    GW_FIELD(f, 9, c->job.outcome.server_lost);
    GW_FIELD(f, 10, c->job.outcome.stopped_cleanly);
    GW_FIELD_STATUS(f, 11, c->job.outcome.failure.status);
    GW_FIELD_ARRAY(f, 12, c->job.outcome.failure.text);
    GW_FIELD_ARRAY(f, 13, c->job.outcome.checkpoint);
    gw_field_owned(f, 14, &c->pause.cause);
    gw_field_owned(f, 15, &c->catalog.restore.path);
    GW_FIELD_UP_TO(f, 16, c->barriers.furthest_closed.rank, c->members.trainer_count - 1);
    GW_FIELD(f, 17, c->barriers.furthest_closed.steps);
    GW_FIELD(f, 18, c->catalog.restore.checked);
    GW_FIELD(f, 19, c->saver.step_was_torn);
    GW_FIELD(f, 20, c->catalog.last_serial);
}

/* ---- The view ---- */

void gw_code_view_server(gw_fields *outer, uint8_t number, gw_view_server *server)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD_ARRAY(&f, 1, server->address);
    GW_FIELD_UP_TO(&f, 2, server->engines, GW_MAX_ENGINES);
    GW_FIELD_ENUM(&f, 3, server->state, GW_SERVING, GW_DRAINING, GW_GONE);
    GW_FIELD(&f, 4, server->host);
    gw_field_close(outer, &f);
}

static void code_view_trainer(gw_fields *outer, uint8_t number, gw_view_trainer *trainer)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, trainer->incarnation);
    GW_FIELD_ENUM(&f, 2, trainer->presence, GW_STORED_PRESENCES);
    GW_FIELD(&f, 3, trainer->initial);
    GW_FIELD(&f, 4, trainer->site);
    gw_field_close(outer, &f);
}

_Static_assert(GW_PARTITIONS == 4096 && sizeof((gw_view){0}.owners[0]) == 2 &&
                   GW_MAX_FOLLOWERS == 2 && sizeof(gw_view_follower) == 4 &&
                   offsetof(gw_view_follower, roles) == 2 && GW_FOLLOWS == 1 && GW_SYNCED == 2 &&
                   GW_HEIR == 4,
               "owners and followers are stored as they lie; another layout needs new fields");

/* `paused` and `barriers` change far more often than the rest, and are in the job's record. */
static void code_view(gw_fields *f, gw_view *view)
{
    GW_FIELD(f, 1, view->job);
    GW_FIELD(f, 2, view->number);
    GW_FIELD(f, 3, view->epoch);
    GW_FIELD(f, 4, view->cramped);
    GW_FIELD_UP_TO(f, 5, view->server_count, GW_MAX_SERVERS);
    GW_FIELD_UP_TO(f, 6, view->trainer_count, GW_MAX_TRAINERS);
    GW_FIELD(f, 7, view->owners);
    GW_FIELD(f, 8, view->followers);
    gw_fields_require(f, !gw_fields_reading(f) || gw_view_allocate(view));
    for (uint32_t i = 0; i < view->server_count && !f->codec.failed; i++)
        gw_code_view_server(f, 9, &view->servers[i]);
    for (uint32_t rank = 0; rank < view->trainer_count && !f->codec.failed; rank++)
        code_view_trainer(f, 10, &view->trainers[rank]);
}

/* If the stored view fits the job, swaps it with the job's own, and leaves `view` to be freed. */
static bool take_view(gw_coordinator *c, gw_view *view)
{
    if (view->job != c->job.config.job || view->trainer_count != c->members.trainer_count ||
        view->server_count < c->members.server_count)
        return false;
    gw_view old = c->job.view;
    c->job.view = *view;
    c->job.view.servers =
        memcpy(old.servers, view->servers, view->server_count * sizeof *old.servers);
    view->trainers = old.trainers;
    gw_members_add_servers(&c->members, view->server_count);
    c->job.placed = gw_gauges_start(&c->gauges, c->job.view.engine_count);
    return c->job.placed;
}

void gw_code_stored_view(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    (void)index;
    if (!gw_fields_reading(f) && c->job.placed)
        code_view(f, &c->job.view);
    if (!gw_codec_more(&f->codec))
        return;
    gw_view view = {.barriers = c->job.view.barriers, .paused = c->job.view.paused};
    code_view(f, &view);
    gw_fields_require(f, !f->codec.failed && gw_view_complete(&view) && take_view(c, &view));
    gw_view_free(&view);
}

/* ---- Checkpoints ---- */

static void code_answer(gw_fields *outer, uint8_t number, gw_save_answer *answer)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, answer->id);
    GW_FIELD_STATUS(&f, 2, answer->status);
    gw_field_owned(&f, 3, &answer->text);
    gw_field_close(outer, &f);
}

static void code_request(gw_fields *outer, uint8_t number, gw_coordinator *c,
                         gw_save_request *request)
{
    gw_fields f = gw_field_open(outer, number);
    uint32_t asker = gw_field_up_to(&f, 1, request->member ? request->member->index + 1 : 0,
                                    c->members.trainer_count);
    request->member = asker ? &c->members.trainers[asker - 1] : NULL;
    GW_FIELD_ENUM(&f, 2, request->reason, GW_SAVE_ASKED, GW_SAVE_PERIODIC, GW_SAVE_FINAL,
                  GW_SAVE_TRIAL, GW_SAVE_HALT);
    GW_FIELD(&f, 3, request->incarnation);
    GW_FIELD(&f, 4, request->id);
    GW_FIELD(&f, 5, request->rescheduled);
    GW_FIELD(&f, 6, request->released);
    gw_field_owned(&f, 7, &request->directory);
    gw_fields_require(&f, request->directory &&
                              (request->reason != GW_SAVE_FINAL || c->job.stop.cause));
    gw_field_close(outer, &f);
}

static void code_requests(gw_fields *f, uint8_t number, gw_coordinator *c)
{
    GW_LIST_EACH (request, &c->queue.requests, gw_save_request, link)
        code_request(f, number, c, request);
    while (gw_field_follows(f, number)) {
        gw_save_request *request = calloc(1, sizeof *request);
        gw_fields_require(f, request && c->queue.count < (size_t)2 * GW_MAX_TRAINERS);
        if (!request)
            return;
        gw_list_add(&c->queue.requests, &request->link);
        c->queue.count++;
        code_request(f, number, c, request);
    }
    gw_fields_require(f, c->queue.count || c->saver.phase == GW_SAVE_IDLE);
}

void gw_code_stored_saver(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    (void)index;
    if (gw_fields_reading(f)) {
        gw_save_queue_clear(&c->queue);
        gw_saver_reset(&c->saver);
    }
    GW_FIELD_ENUM(f, 1, c->saver.phase, GW_SAVE_IDLE, GW_SAVE_DRAFTING, GW_SAVE_FREEZING,
                  GW_SAVE_SNAPSHOTTING, GW_SAVE_WRITING, GW_SAVE_COMMITTING, GW_SAVE_DISCARDING);
    gw_saver_set_phase(&c->saver, c->saver.phase);
    GW_FIELD(f, 2, c->saver.id);
    GW_FIELD(f, 3, c->contents.step);
    GW_FIELD(f, 4, c->queue.next_periodic);
    GW_FIELD(f, 5, c->saver.digest);
    GW_FIELD(f, 6, c->queue.periodic_due);
    GW_FIELD(f, 7, c->saver.again);
    GW_FIELD_STATUS(f, 8, c->saver.error.status);
    GW_FIELD_ARRAY(f, 9, c->saver.error.text);
    GW_FIELD_ARRAY(f, 10, c->saver.draft);
    GW_FIELD_ARRAY(f, 11, c->saver.last);
    gw_field_owned(f, 12, &c->job.stop.cause);
    for (size_t i = 0; i < GW_SAVE_ANSWERS; i++)
        code_answer(f, 13, &c->queue.answers[i]);
    code_requests(f, 14, c);
    GW_FIELD(f, 15, c->job.last_checkpoint_id);
    GW_FIELD(f, 16, c->saver.needless);
    GW_FIELD(f, 17, c->saver.mid_iteration);
    GW_FIELD(f, 18, c->ends.closed_last);
    GW_FIELD_STATUS(f, 19, c->job.stop.status);
    GW_FIELD(f, 20, c->job.stop.finished);
    GW_FIELD(f, 21, c->job.stop.signalled);
    GW_FIELD(f, 22, c->job.stop.hurried);
    GW_FIELD_ARRAY(f, 23, c->unsaved.names);
    GW_FIELD(f, 24, c->saver.lacking);
}
