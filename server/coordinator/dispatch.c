#include "server/coordinator/dispatch.h"

#include <stdio.h>

#include "server/coordinator/control/admission.h"
#include "server/coordinator/control/departures.h"
#include "server/coordinator/control/gauges.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/control/servers.h"
#include "server/coordinator/control/stop.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/sites.h"
#include "server/coordinator/review.h"
#include "server/coordinator/snapshot/driver.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/status/report.h"
#include "server/coordinator/sync/barriers.h"
#include "server/coordinator/sync/rounds.h"
#include "server/coordinator/tensors/arrays.h"
#include "server/coordinator/tensors/declarations.h"
#include "server/coordinator/tensors/initial_values.h"
#include "server/coordinator/tensors/writes.h"

enum { MAX_UNACKNOWLEDGED = 64 << 20 }; /* bytes of answers to one trainer */

enum { SPARE_CALLERS = 128 }; /* beyond one for each member */

/* ---- From servers ---- */

static bool on_report(gw_coordinator *c, const gw_report *report)
{
    if (!c->job.placed || report->engine >= c->job.view.engine_count)
        return false;
    if (report->updates != c->gauges.reports[report->engine].updates)
        c->job.progressed = gw_now(&c->job);
    if (report->chunks_saved != c->gauges.reports[report->engine].chunks_saved)
        c->saver.progressed = gw_now(&c->job);
    gw_gauges_take(&c->gauges, report);
    return true;
}

/* A server says that an asynchronous tensor has reached a step, or that it was signalled. */
static void on_server_save(gw_coordinator *c, gw_member *server, const gw_save *save)
{
    gw_words cause = gw_member_name(server);
    gw_append(cause.text, sizeof cause.text, " was stopped by %s", save->text);
    if (save->reason != GW_SAVE_FINAL) {
        gw_saver_reached(&c->saver, save->step);
        return;
    }
    unsigned nth = server->stopping ? 2 : 1;
    server->stopping = c->job.outcome.server_signalled = true;
    gw_job_signal(c, nth, cause.text);
}

static bool from_server(gw_coordinator *c, gw_member *server, const gw_msg *msg)
{
    switch (msg->type) {
    case GW_MSG_REPORT:
        return on_report(c, &msg->report);
    case GW_MSG_CREATED:
        return gw_on_created(&c->catalog, server, &msg->outcome);
    case GW_MSG_SYNCED:
    case GW_MSG_NO_ROOM:
        if (c->job.phase != GW_HALTED)
            gw_on_move(c, server, msg);
        return true;
    case GW_MSG_SAVE:
        on_server_save(c, server, &msg->save);
        return true;
    case GW_MSG_FROZEN:
        return gw_saver_on_engine(&c->saver, server, msg, GW_SAVE_FREEZING);
    case GW_MSG_HELD:
        return gw_saver_on_engine(&c->saver, server, msg, GW_SAVE_SNAPSHOTTING);
    case GW_MSG_WRITTEN:
        return gw_saver_on_engine(&c->saver, server, msg, GW_SAVE_WRITING);
    default:
        return false;
    }
}

/* ---- From trainers ---- */

static bool from_trainer(gw_coordinator *c, gw_member *m, const gw_msg *msg)
{
    switch (msg->type) {
    case GW_MSG_DECLARE:
        return gw_on_declare(&c->catalog, m, &msg->declaration);
    case GW_MSG_BY_NAME:
        return gw_on_by_name(&c->catalog, m, &msg->declaration);
    case GW_MSG_DROP:
        return gw_on_drop(&c->catalog, m, msg->drop.tensor);
    case GW_MSG_ASK_INITIAL:
        return gw_on_ask_initial(&c->catalog, m, &msg->initial);
    case GW_MSG_SUPPLIED:
        return gw_on_supplied(&c->catalog, m, &msg->initial);
    case GW_MSG_WRITING:
        return gw_on_writing(&c->catalog, m, &msg->writing);
    case GW_MSG_BARRIER:
        return gw_on_barrier(&c->barriers, m, &msg->barrier);
    default:
        return gw_saver_on_trainer(&c->saver, m, msg);
    }
}

/*
 * Whether a halted job serves this message. Any other was sent before its trainer had heard of the
 * halt, and is ignored.
 */
static bool goes_with_halt(const gw_msg *msg)
{
    if (msg->type == GW_MSG_BY_NAME)
        return msg->declaration.after_halt;
    if (msg->type == GW_MSG_WRITING)
        return msg->writing.after_halt;
    return msg->type == GW_MSG_SAVE || msg->type == GW_MSG_ATTACH || msg->type == GW_MSG_SETTLED ||
           msg->type == GW_MSG_UNSAVED || msg->type == GW_MSG_FLUSHED;
}

/* ---- From any member ---- */

static bool on_round_message(gw_coordinator *c, gw_member *m, const gw_msg *msg)
{
    if (!gw_rounds_message(&c->rounds, m, msg))
        return false;
    if (msg->type == GW_MSG_APPLIED && !c->rounds.unapplied)
        gw_saver_reached(&c->saver, c->rounds.open);
    return true;
}

static bool handle(gw_coordinator *c, gw_member *m, const gw_msg *msg)
{
    switch (msg->type) {
    case GW_MSG_HEARTBEAT:
        m->echoed = msg->heartbeat.stamp;
        return gw_channel_ack(&m->channel, msg->heartbeat.received);
    case GW_MSG_LEAVE:
        gw_on_leave(c, m, &msg->outcome);
        return true;
    case GW_MSG_TRANSPORT:
    case GW_MSG_DEVICES:
        gw_member_note_paths(m, msg);
        return true;
    case GW_MSG_UPLOAD:
    case GW_MSG_UPLOADED:
    case GW_MSG_APPLIED:
        return on_round_message(c, m, msg);
    default:
        if (m->role == GW_ROLE_SERVER)
            return from_server(c, m, msg);
        if (c->job.phase == GW_HALTED)
            return !goes_with_halt(msg) || from_trainer(c, m, msg);
        return c->job.phase == GW_RUNNING && from_trainer(c, m, msg);
    }
}

/*
 * Trainers and engines send these all the time, and nothing waits for them, so no review follows.
 */
static bool is_routine(const gw_msg *msg)
{
    return msg->type == GW_MSG_HEARTBEAT || msg->type == GW_MSG_REPORT ||
           msg->type == GW_MSG_ATTACH || (msg->type == GW_MSG_ITERATION && !msg->iteration.pause);
}

static void on_member_message(void *owner, const gw_msg *msg)
{
    gw_member *m = owner;
    gw_coordinator *c = GW_OWNER(m->members, gw_coordinator, members);
    if (msg->type == GW_MSG_BYE) {
        m->end_acked = true;
        gw_channel_hang_up(&m->channel);
    } else if (m->presence == GW_LIVE && c->job.phase != GW_ENDED) {
        m->heard = gw_now(&c->job);
        m->channel.received += gw_msg_numbered(msg);
        if (!handle(c, m, msg)) {
            gw_log_bad_message(c->job.log, GW_LOG_WARNING, gw_member_name(m).text, msg->type);
            gw_channel_hang_up(&m->channel);
        } else if (m->role == GW_ROLE_TRAINER && m->presence == GW_LIVE &&
                   gw_fifo_size(&m->channel.unacked) > MAX_UNACKNOWLEDGED) {
            gw_member_lose(c, m, "kept asking, and left 64 MiB of answers unacknowledged");
        }
    }
    if (!is_routine(msg))
        gw_job_review(c);
}

/* A broken connection is not a death: the member redials, and only its silence counts. */
static void on_member_closed(void *owner, const gw_error *why)
{
    gw_member *m = owner;
    m->channel.conn = m->logged.joining = NULL;
    m->disconnected = gw_now(m->members->job);
    snprintf(m->disconnect_reason, sizeof m->disconnect_reason, "%s", why->text);
}

const gw_conn_events *gw_dispatch_member_events(void)
{
    static const gw_conn_events events = {.message = on_member_message, .closed = on_member_closed};
    return &events;
}

/* ---- From callers ---- */

static void on_caller_message(void *owner, const gw_msg *msg)
{
    gw_caller *caller = owner;
    gw_coordinator *c = GW_OWNER(caller->callers, gw_coordinator, callers);
    bool idle = !gw_caller_is_waiting(caller) && !caller->answer;
    gw_error err;
    if (idle && msg->type == GW_MSG_JOIN) {
        gw_on_join(c, caller, &msg->join);
    } else if (gw_site_check(&c->members, caller->conn->site, NULL, NULL, &err)) {
        gw_caller_send_end(caller, err.status, err.text);
    } else if (idle && msg->type == GW_MSG_STATUS) {
        gw_status_send(c, caller);
    } else if (idle && msg->type == GW_MSG_DRAIN) {
        gw_servers_drain(c, caller, msg->outcome.text);
    } else if (idle && msg->type == GW_MSG_SAVE) {
        caller->saving = true;
        gw_saver_ask(&c->saver, (gw_save_request){.caller = caller->id, .id = msg->save.id},
                     msg->save.text);
    } else {
        gw_caller_end(caller, NULL);
    }
    gw_job_review(c);
}

static void on_caller_closed(void *owner, const gw_error *why)
{
    (void)why;
    gw_caller *caller = owner;
    caller->conn = NULL;
    gw_caller_end(caller, NULL);
}

void gw_dispatch_accept(gw_coordinator *c, gw_conn *conn)
{
    static const gw_conn_events events = {.message = on_caller_message, .closed = on_caller_closed};
    uint32_t limit = c->members.trainer_count + c->members.server_count + SPARE_CALLERS;
    gw_caller *caller = gw_callers_add(&c->callers, conn, limit);
    if (!caller) {
        gw_conn_close(&conn);
        return;
    }
    conn->guarded = true;
    gw_conn_adopt(conn, &events, caller);
    gw_send_standbys(&c->members, conn, c->callers.count);
}
