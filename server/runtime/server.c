#include "server/runtime/server.h"

#include <sched.h>
#include <stdio.h>

#include "common/os/fds.h"
#include "common/os/pages.h"
#include "common/transport/bind.h"
#include "server/optim/stopwatch.h"
#include "server/runtime/cpus.h"
#include "server/runtime/server_network.h"

enum { CPUS_PER_ENGINE = 4, DEFAULT_MAX_ENGINES = 8, FILES_PER_ENGINE = 12, SPARE_FILES = 16 };

static void give_up(gw_server *s, const gw_error *why)
{
    gw_msg leave = gw_outcome_msg(GW_MSG_LEAVE, why->status, why->text);
    s->serving = false;
    gw_session_send(&s->session, &leave);
}

/* ---- Engines ---- */

static void announce_transport(gw_server *s, gw_transport_body body)
{
    gw_log(&s->log, body.status ? GW_LOG_WARNING : GW_LOG_INFO, "using %s: %s",
           gw_data_path_text(&body.path).text, body.path.reason);
    gw_session_send(&s->session, &(gw_msg){.type = GW_MSG_TRANSPORT, .transport = body});
}

static void announce_first_transport(gw_server *s)
{
    gw_transport_choice choice = GW_TRANSPORT_TCP;
    char reason[GW_ERROR_BYTES] = "";
    if (s->rdma)
        choice = GW_TRANSPORT_RDMA;
    else if (s->settings.net.transport == GW_TRANSPORT_SHM)
        choice = GW_TRANSPORT_SHM;
    gw_append(reason, sizeof reason, "%s", s->rdma ? gw_rdma_chosen(s->rdma) : s->no_rdma.text);
    if (s->settings.net.transport == GW_TRANSPORT_AUTO && s->settings.net.shm)
        gw_append(reason, sizeof reason, "; trainers on this host are offered shm");
    gw_data_path path = {.names = {gw_transport_names[choice]}, .reason = reason};
    announce_transport(s, (gw_transport_body){s->no_rdma.status, path});
}

static void pass_report(gw_server *s, gw_msg msg)
{
    msg.report.resident_bytes = gw_resident_bytes();
    gw_session_send(&s->session, &msg);
    msg.report.delays = msg.report.steps = msg.report.tables = (gw_bytes){0};
    s->reports[msg.report.engine % s->settings.server.engines] = msg.report;
}

static void from_engine(void *owner, const gw_msg *msg)
{
    gw_server *s = owner;
    if (msg->type == GW_MSG_REPORT) {
        pass_report(s, *msg);
    } else if (msg->type != GW_MSG_TRANSPORT) {
        gw_session_send(&s->session, msg);
    } else if (!s->no_rdma.status) { /* the other engines are likely to say the same */
        s->no_rdma.status = (gw_status)msg->transport.status;
        announce_transport(s, msg->transport);
    }
}

/* While a lane is set up or replaced, a trainer has two connections. */
static gw_status reserve_files(const gw_server *s, gw_error *err)
{
    const gw_settings *settings = &s->settings;
    uint64_t feeds =
        (settings->job.replicas - 1) * 2 * (settings->job.servers - 1) * settings->server.engines;
    uint64_t lanes =
        (gw_rank_count(settings) + feeds) * settings->server.engines * settings->net.streams;
    uint64_t members = s->service.coordinator || *settings->server.etcd
                           ? gw_rank_count(settings) + settings->job.servers
                           : 0;
    uint64_t each = FILES_PER_ENGINE + (s->rdma ? gw_rdma_engines_wanted(s->rdma) : 0);
    return gw_fds_reserve(lanes + lanes / 8 + members + each * settings->server.engines +
                              SPARE_FILES,
                          "a lane from each trainer to each engine", err);
}

/*
 * Binds this thread to the CPUs near the engine's NIC while it starts the engine. The engine's
 * thread inherits them, and pages come from the node that first touches them.
 */
static gw_status start_engine(gw_server *s, uint32_t index, gw_error *err)
{
    gw_worker_config config = {.settings = &s->settings,
                               .log = &s->log,
                               .kernels = s->kernels,
                               .server = s->session.rank,
                               .index = index,
                               .coordinator = s->session.coordinator_at,
                               .rdma = s->rdma,
                               .no_rdma = &s->no_rdma,
                               .home = s->loop,
                               .tell = from_engine,
                               .owner = s};
    cpu_set_t granted;
    if (s->rdma)
        config.plan = gw_rdma_plan(s->rdma, index);
    bool bound = config.plan.bound && s->settings.server.numa &&
                 !sched_getaffinity(0, sizeof granted, &granted) &&
                 !sched_setaffinity(0, sizeof granted, &config.plan.cpus);
    if (s->rdma)
        gw_log(&s->log, bound ? GW_LOG_INFO : GW_LOG_DEBUG, "engine %u prefers %s%s", index,
               gw_rdma_plan_device(s->rdma, &config.plan), bound ? ", and stays on its node" : "");
    gw_status status = gw_worker_start(&config, &s->workers[index], err);
    if (bound)
        sched_setaffinity(0, sizeof granted, &granted);
    return status;
}

static gw_service_config service_config(gw_server *s, const char *role)
{
    s->coordinator_settings = s->settings;
    return (gw_service_config){.loop = s->loop,
                               .settings = &s->coordinator_settings,
                               .role = role,
                               .own = &s->session,
                               .address = s->session.advertised};
}

static gw_status stand_by(gw_server *s, gw_error *err)
{
    if (!*s->settings.server.etcd || s->service.leadership.metastore)
        return GW_OK;
    gw_service_config config = service_config(s, s->log.who);
    gw_leadership_name_host(&s->settings, &s->listener, &config.address);
    return gw_service_stand_by(&s->service, &config, err);
}

/* TLS is for a whole job, and a coordinator that stays on loopback has not turned it on. */
static gw_status check_rounds_are_encrypted(const gw_server *s, gw_error *err)
{
    if (!s->listener.joins || s->coordinator_exposed ||
        !gw_needs_default_tls(&s->settings, &s->listener.at))
        return GW_OK;
    return gw_fail(
        err, GW_ERR_INVALID,
        "other hosts can reach this server, so rounds need TLS, and the coordinator is "
        "on loopback without it; give the coordinator --tls, or this server --tls=false");
}

static void on_admitted(gw_session *session)
{
    gw_server *s = GW_OWNER(session, gw_server, session);
    gw_error err;
    snprintf(s->log.who, sizeof s->log.who, "server %u", session->rank);
    announce_first_transport(s);
    if (s->rdma && gw_rdma_caveat(s->rdma))
        gw_log(&s->log, GW_LOG_WARNING, "%s", gw_rdma_caveat(s->rdma));
    s->serving =
        !check_rounds_are_encrypted(s, &err) && !reserve_files(s, &err) && !stand_by(s, &err);
    for (uint32_t i = 0; s->serving && i < s->settings.server.engines; i++)
        s->serving = !start_engine(s, i, &err);
    if (!s->serving)
        give_up(s, &err);
}

static void on_control(gw_session *session, const gw_msg *msg)
{
    gw_server *s = GW_OWNER(session, gw_server, session);
    for (size_t i = 0; s->serving && i < s->settings.server.engines; i++)
        if (!gw_worker_control(s->workers[i], msg))
            give_up(s, &(gw_error){.status = GW_ERR_LIMIT,
                                   .text = "out of memory for a message to an engine"});
}

static void on_conn_request(gw_listener *listener, const gw_conn_request *request)
{
    gw_server *s = GW_OWNER(listener, gw_server, listener);
    if (!gw_conn_request_is_for_engine(request))
        gw_service_admit(&s->service, request);
    else if (!s->serving || request->hello.engine >= s->settings.server.engines ||
             !gw_worker_admit(s->workers[request->hello.engine], request))
        gw_conn_request_refuse(request, s->loop,
                               "this server has no such engine, or is not part of a running job");
}

/* ---- The end ---- */

/*
 * The coordinator in this process, if the process must stay until that is done. NULL if there is
 * none, or if the job can go on under another.
 */
static gw_coordinator *coordinator_to_see_out(const gw_server *s)
{
    gw_coordinator *coordinator = s->service.coordinator;
    bool replaceable = s->service.leadership.metastore && s->session.job;
    return coordinator && (!replaceable || gw_coordinator_outcome(coordinator)->ended) ? coordinator
                                                                                       : NULL;
}

static void review_end(gw_server *s)
{
    gw_coordinator *coordinator = coordinator_to_see_out(s);
    if (!s->session.ended || (coordinator && !gw_coordinator_outcome(coordinator)->everyone_knows))
        return;
    if (coordinator && !s->signals && !s->outcome.status)
        s->outcome = gw_coordinator_outcome(coordinator)->failure;
    s->loop->stopping = true;
}

static void stop_engines(gw_server *s)
{
    for (size_t i = 0; i < GW_MAX_ENGINES; i++) {
        gw_worker_stop(s->workers[i]);
        s->workers[i] = NULL;
    }
}

static void stay_as_coordinator(gw_server *s)
{
    gw_log(&s->log, GW_LOG_INFO, "this server holds nothing now, and stays as the coordinator");
    stop_engines(s);
}

static void on_ended(gw_session *session, const gw_error *why)
{
    gw_server *s = GW_OWNER(session, gw_server, session);
    gw_coordinator *coordinator = coordinator_to_see_out(s);
    s->outcome = *why;
    s->serving = false;
    bool goes_on = coordinator && !gw_coordinator_outcome(coordinator)->ended;
    if (goes_on && (!why->status || why->status == GW_ERR_EVICTED))
        stay_as_coordinator(s);
    else if (coordinator) /* it logs the cause, if it has not yet */
        gw_coordinator_fail(coordinator, GW_ERR_JOB,
                            "server 0, which hosts the coordinator, left: %s", why->text);
    else if (why->status)
        gw_log(&s->log, GW_LOG_ERROR, "%s", why->text);
    review_end(s);
}

static void on_tick(gw_task *task)
{
    gw_server *s = GW_OWNER(task, gw_server, ticker);
    gw_session_tick(&s->session);
    review_end(s);
}

/* A second signal does not wait for the iteration's end, nor a third for the checkpoint. */
void gw_server_stop(gw_server *s, const char *signal_name)
{
    gw_error why;
    gw_error_set(&why, GW_ERR_JOB, "stopped by %s%s", s->signals ? "another signal, " : "",
                 signal_name);
    s->signals++;
    if (s->session.ended && s->service.coordinator)
        gw_coordinator_signal(s->service.coordinator, s->signals, why.text);
    else if (!s->session.job ||
             (s->signals > 1 && s->settings.job.coordinator_wait && !s->session.channel.conn))
        gw_session_end(&s->session, &why);
    else if (s->signals > 2)
        give_up(s, &why);
    else
        gw_session_send(
            &s->session,
            &(gw_msg){.type = GW_MSG_SAVE, .save = {.reason = GW_SAVE_FINAL, .text = signal_name}});
}

void gw_server_destroy(gw_server *s)
{
    gw_listener_close(&s->listener);
    gw_list_remove(&s->ticker.link);
    if (s->session.events)
        gw_session_end(&s->session,
                       &(gw_error){.status = GW_ERR_JOB, .text = "the server is ending"});
    stop_engines(s);
    gw_service_stop(&s->service);
    gw_loop_drain(s->loop);
    gw_net_dialer_close(&s->dialer);
    gw_rdma_close(s->rdma);
}

/* ---- The start ---- */

static uint64_t default_engines(const gw_rdma *rdma)
{
    int engines = (int)gw_granted_cpus() / CPUS_PER_ENGINE;
    uint64_t wanted = (uint64_t)GW_MAX(1, GW_MIN(engines, (int)DEFAULT_MAX_ENGINES));
    uint64_t nics = rdma ? gw_rdma_engines_wanted(rdma) : 1;
    return (wanted + nics - 1) / nics * nics;
}

static gw_status host_coordinator(gw_server *s, gw_error *err)
{
    if (*s->settings.server.etcd)
        gw_leadership_name_host(&s->settings, &s->listener, &s->session.advertised);
    gw_service_config config = service_config(s, "server 0");
    gw_listener_local_address(&s->listener, s->settings.net.coordinator);
    return gw_service_start(&s->service, &config, err);
}

gw_status gw_server_start(gw_server *s, gw_loop *loop, const gw_settings *settings, gw_error *err)
{
    static const gw_session_events events = {
        .admitted = on_admitted, .message = on_control, .ended = on_ended};
    bool hosting = !*settings->net.coordinator;
    gw_session *session = &s->session;
    memset(s, 0, sizeof *s);
    s->settings = *settings;
    s->log = (gw_logger){settings->log_level, "server", settings->log_format};
    s->loop = s->service.loop = loop; /* a service that never starts still refuses callers */
    s->listener = (gw_listener){.loop = loop,
                                .settings = &s->settings,
                                .log = &s->log,
                                .admit = on_conn_request,
                                .takes_sites = true,
                                .joins = !hosting};
    s->listener.confined =
        gw_server_follows_coordinator(s) && !gw_coordinator_is_beyond_loopback(settings);
    s->kernels = gw_stopwatch_wrap(gw_kernels_find(gw_kernel_names[settings->server.kernels]));
    if (!s->kernels)
        return gw_fail(err, GW_ERR_INVALID,
                       "this processor cannot run kernels=%s; leave it at auto",
                       gw_kernel_names[settings->server.kernels]);
    gw_net_dialer_init(&s->dialer, loop, &s->settings);
    session->context = (gw_context){
        .settings = &s->settings, .log = &s->log, .now = &loop->now, .dialer = &s->dialer.dialer};
    if (gw_identity_make(&session->context.identity, err) ||
        gw_listener_open(&s->listener, hosting ? GW_DEFAULT_PORT : 0, err) ||
        gw_server_choose_address(s, &session->advertised, err) || gw_server_open_rdma(s, err) ||
        (hosting ? host_coordinator(s, err)
                 : *settings->server.etcd && gw_metastore_probe(settings, err)))
        return err->status;
    s->settings.server.engines =
        settings->server.engines ? settings->server.engines : default_engines(s->rdma);
    if (!gw_server_follows_coordinator(s))
        gw_listener_announce(&s->listener);
    session->events = &events;
    session->before_join = hosting ? NULL : gw_server_before_join;
    session->role = GW_ROLE_SERVER;
    session->engines = (uint32_t)s->settings.server.engines;
    s->ticker.run = on_tick;
    gw_loop_every_tick(loop, &s->ticker);
    gw_session_start(session);
    return GW_OK;
}
