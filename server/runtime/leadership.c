#include "server/runtime/leadership.h"

#include <stdio.h>
#include <string.h>

#include "server/coordinator/log/stored.h"
#include "server/metastore/etcd.h"
#include "server/runtime/service.h"
#include "server/store/arena.h"

#define WAY_OUT "to start a new job, empty that directory or name another"

static bool leaves_host(const gw_address *to, gw_endpoint *source)
{
    return gw_route_source(to, source) && !gw_endpoint_is_loopback(source);
}

void gw_leadership_name_host(const gw_settings *settings, const gw_listener *listener,
                             gw_address *address)
{
    gw_etcd_endpoint etcd[GW_MAX_ENDPOINTS];
    char local[GW_ADDRESS_BYTES];
    gw_address to;
    gw_endpoint source;
    gw_error ignored;
    size_t count;
    if (*address->host)
        return;
    if ((*settings->net.coordinator &&
         !gw_address_parse(settings->net.coordinator, &to, &ignored) &&
         leaves_host(&to, &source)) ||
        (!gw_etcd_endpoints(settings, etcd, &count, &ignored) &&
         leaves_host(&etcd[0].address, &source)) ||
        gw_interface_endpoints("", &source, 1)) {
        to = gw_endpoint_address(&source);
    } else {
        gw_listener_local_address(listener, local);
        gw_address_parse(local, &to, &ignored);
    }
    memcpy(address->host, to.host, sizeof address->host);
}

/* ---- Terms ---- */

static void keep(gw_coordinator_host *host, gw_bytes records, bool whole)
{
    gw_leadership *leadership = &GW_OWNER(host, gw_service, storage.host)->leadership;
    gw_metastore_write(leadership->metastore, leadership->term, records, whole);
}

/*
 * Ends this term's coordinator. It is freed later if the storage thread may be reading its
 * manifest.
 */
static void retire(gw_service *s)
{
    gw_coordinator_hang_up(s->coordinator);
    if (s->storage.pending)
        s->leadership.retired = s->coordinator;
    else
        gw_coordinator_free(s->coordinator);
    s->coordinator = NULL;
    s->leadership.served = false;
}

/* Whether this process's server still hears from a coordinator. */
static bool session_is_sound(const gw_service *s)
{
    return s->own && s->own->channel.conn &&
           s->loop->now - s->own->heard < 2 * gw_heartbeat_interval(s->settings) + GW_TICK;
}

static gw_status recover(gw_service *s, const gw_metastore_events *events, gw_error *err)
{
    gw_bytes state = gw_buf_bytes(&events->state);
    uint64_t job;
    if (!state.size && s->leadership.initial)
        return gw_service_begin_job(s, err);
    if (gw_state_origin(state, s->settings, &job, err) ||
        (job != s->job && gw_fail(err, GW_ERR_STORAGE, "it is another job's")) ||
        gw_service_recover_job(s, state, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot recover the job from %s: %s",
                       gw_metastore_place(s->leadership.metastore), err->text);
    gw_log(&s->log, GW_LOG_WARNING, "%s has taken over as the coordinator, at %s", s->identity,
           s->leadership.address);
    /* While etcd was out of reach, the last coordinator could not have spoken even if it lived. */
    gw_coordinator_resume(s->coordinator,
                          s->own ? GW_MIN(s->loop->now - s->own->heard, events->reachable) : 0,
                          false);
    return GW_OK;
}

static void change_term(gw_service *s, const gw_metastore_events *events)
{
    gw_leadership *leadership = &s->leadership;
    gw_error err = {.status = GW_ERR_BUSY, .text = "its last checkpoint is still being written"};
    if (s->coordinator) {
        gw_log(&s->log, GW_LOG_WARNING, "this process is no longer the coordinator: %s",
               events->trouble.status ? events->trouble.text : "its lease in etcd has run out");
        retire(s);
    }
    leadership->term = events->term;
    if (events->term && (leadership->retired || recover(s, events, &err)))
        gw_metastore_resign(leadership->metastore, events->term, &err);
    else if (events->term && s->own)
        gw_session_redirect(s->own, leadership->address);
}

static void start_anew(gw_service *s)
{
    gw_leadership *leadership = &s->leadership;
    gw_log(&s->log, GW_LOG_WARNING,
           "no member of the job in %s has come back, so a new job takes its place",
           gw_metastore_place(leadership->metastore));
    retire(s);
    s->job = s->process;
    leadership->initial = true;
    if (gw_service_begin_job(s, &leadership->end))
        gw_log(&s->log, GW_LOG_ERROR, "%s", leadership->end.text);
    else
        leadership->end.status = GW_OK;
}

static void note_events(gw_service *s, const gw_metastore_events *events)
{
    gw_leadership *leadership = &s->leadership;
    gw_error trouble = events->trouble;
    if (events->gone)
        gw_error_set(&trouble, GW_ERR_JOB,
                     "the job is no longer in %s: it has ended, or its keys were removed",
                     gw_metastore_place(leadership->metastore));
    if (trouble.status && trouble.status != GW_ERR_EVICTED &&
        trouble.status != leadership->trouble.status)
        gw_log(&s->log, GW_LOG_WARNING, "%s%s",
               s->coordinator ? "" : "cannot stand by as the coordinator: ", trouble.text);
    leadership->trouble = trouble;
    if (*events->holder && strcmp(events->holder, leadership->holder) != 0) {
        if (!s->own)
            gw_log(&s->log, GW_LOG_WARNING, "the coordinator is now at %s; standing by",
                   events->holder);
        else if (!session_is_sound(s) && strcmp(events->holder, s->own->discovery.coordinator) != 0)
            gw_session_redirect(s->own, events->holder);
    }
    memcpy(leadership->holder, events->holder, sizeof leadership->holder);
}

/*
 * Gives up on a job that is gone or has no coordinator. A server's session has a deadline of its
 * own, but need not wait that out for a job that is gone.
 */
static void review_end(gw_service *s, bool gone)
{
    gw_leadership *leadership = &s->leadership;
    gw_time now = s->loop->now;
    if (leadership->served || *leadership->holder ||
        (s->coordinator && gw_coordinator_outcome(s->coordinator)->on_trial))
        leadership->last_filled = now;
    if (s->own && gone && now - s->own->heard > s->settings->job.dead_after) {
        gw_session_end(s->own, &leadership->trouble);
    } else if (!s->own && !leadership->end.status &&
               (gone || now - leadership->last_filled > s->settings->job.coordinator_wait)) {
        gw_error_set(&leadership->end, GW_ERR_JOB, "%s: %s",
                     gone ? "this coordinator did not see the job through"
                          : "the job has had no coordinator for coordinator_wait",
                     leadership->trouble.status ? leadership->trouble.text
                                                : "nothing could be stored");
        gw_log(&s->log, GW_LOG_ERROR, "%s", leadership->end.text);
    }
}

void gw_leadership_review(gw_service *s)
{
    static const gw_error unfit = {.status = GW_ERR_LIMIT, .text = "it ran out of memory"};
    gw_leadership *leadership = &s->leadership;
    bool wanted = !leadership->retired && !session_is_sound(s) && !(s->own && s->own->ended);
    gw_metastore_events events;
    gw_metastore_poll(leadership->metastore, wanted, &events);
    bool changed = events.term != leadership->term;
    if (changed)
        change_term(s, &events);
    gw_buf_free(&events.state);
    if (changed)
        gw_release_freed();
    if (s->coordinator && events.kept) {
        leadership->served = true;
        gw_coordinator_kept(s->coordinator);
    }
    if (s->coordinator && gw_coordinator_outcome(s->coordinator)->abandoned)
        start_anew(s);
    if (s->coordinator && gw_coordinator_outcome(s->coordinator)->unfit)
        gw_metastore_resign(leadership->metastore, leadership->term, &unfit);
    note_events(s, &events);
    review_end(s, events.gone);
}

void gw_leadership_redirect(const gw_service *s, gw_conn *conn)
{
    const gw_leadership *leadership = &s->leadership;
    bool sound = session_is_sound(s), troubled = leadership->trouble.status && !sound;
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_ELSEWHERE,
                                 .join = {.job = s->job,
                                          .patience = s->settings->job.coordinator_wait,
                                          .address = sound ? s->own->discovery.coordinator
                                                           : leadership->holder,
                                          .host = troubled ? leadership->trouble.text : ""}});
    gw_conn_close(&conn);
}

/* ---- Life ---- */

static void on_woken(void *service)
{
    gw_leadership_review(service);
}

static gw_status open_metastore(gw_service *s, bool creates_job, gw_error *err)
{
    bool unreadable;
    s->storage.host.keep = keep;
    s->leadership.last_filled = s->loop->now;
    gw_metastore_config config = {.settings = s->settings,
                                  .loop = s->loop,
                                  .job = s->job,
                                  .address = s->leadership.address,
                                  .creates_job = creates_job,
                                  .woken = on_woken,
                                  .owner = s};
    gw_status status = gw_metastore_open(&config, &s->leadership.metastore, &unreadable, err);
    if (status && unreadable)
        gw_append(err->text, sizeof err->text, "; " WAY_OUT);
    return status;
}

static gw_status check_same_job(const gw_service *s, const gw_settings *stored, gw_error *err)
{
    const gw_schema *table = &gw_settings_table;
    gw_row_set differing = gw_schema_diff(table, s->settings, stored);
    char its[512], ours[512];
    gw_schema_format(table, stored, differing, its, sizeof its);
    gw_schema_format(table, s->settings, differing, ours, sizeof ours);
    return differing ? gw_fail(err, GW_ERR_MISMATCH, "it has %s, not %s", its, ours) : GW_OK;
}

/*
 * A state with another run_id is another job's for certain. Otherwise it goes on trial, since only
 * its members can tell.
 */
static gw_status try_recovery(gw_service *s, gw_bytes state, gw_error *err)
{
    const char *place = gw_metastore_place(s->leadership.metastore);
    gw_settings stored = *s->settings;
    uint64_t job;
    if (gw_state_origin(state, &stored, &job, err))
        return err->status;
    if (strcmp(stored.job.run_id, s->settings->job.run_id) != 0) {
        gw_log(&s->log, GW_LOG_WARNING,
               "%s has the job with run_id='%s'; a new job takes its place", place,
               stored.job.run_id);
        return GW_OK;
    }
    s->job = job;
    if (check_same_job(s, &stored, err) || gw_service_recover_job(s, state, err))
        return err->status;
    gw_log(&s->log, GW_LOG_INFO, "recovered a job from %s; waiting for its members", place);
    gw_coordinator_resume(s->coordinator, 0, true);
    return GW_OK;
}

gw_status gw_leadership_start(gw_service *s, gw_error *err)
{
    gw_leadership *leadership = &s->leadership;
    gw_metastore_events events;
    if (open_metastore(s, true, err))
        return err->status;
    gw_metastore_poll(leadership->metastore, true, &events);
    leadership->term = events.term;
    gw_status status =
        events.state.size ? try_recovery(s, gw_buf_bytes(&events.state), err) : GW_OK;
    gw_buf_free(&events.state);
    if (status)
        return gw_fail(err, GW_ERR_STORAGE, "cannot recover the job from %s: %s; %s",
                       gw_metastore_place(leadership->metastore), err->text, WAY_OUT);
    if (*s->settings->server.etcd)
        gw_log(&s->log, GW_LOG_INFO, "keeping the job's state in %s, with a lease of %gs%s",
               gw_metastore_place(leadership->metastore), gw_seconds(events.lease),
               events.lease > s->settings->job.dead_after
                   ? ": etcd grants none shorter, so a takeover takes longer than dead_after"
                   : "");
    leadership->initial = !s->coordinator;
    return s->coordinator ? GW_OK : gw_service_begin_job(s, err);
}

gw_status gw_leadership_stand_by(gw_service *s, gw_error *err)
{
    return open_metastore(s, false, err);
}

void gw_leadership_close(gw_service *s)
{
    gw_leadership *leadership = &s->leadership;
    gw_error err;
    s->ending = s->coordinator ? *gw_coordinator_outcome(s->coordinator) : (gw_job_outcome){0};
    bool over = s->ending.everyone_knows || (leadership->initial && !leadership->visited);
    if (!s->ending.everyone_knows)
        gw_error_set(&s->ending.failure, GW_ERR_JOB, "the coordinator left before the job's end");
    if (s->coordinator)
        retire(s);
    if (gw_metastore_close(leadership->metastore, over, &err))
        gw_log(&s->log, GW_LOG_WARNING, "%s", err.text);
    leadership->metastore = NULL;
}
