/* `gradwire coordinator` */
#include "tools/cli/coordinator.h"

#include <stdio.h>

#include "common/os/fds.h"
#include "common/os/process.h"
#include "tools/cli/arguments.h"

enum { SPARE_FILES = 16 };

static void on_conn_request(gw_listener *listener, const gw_conn_request *request)
{
    gw_service_admit(&GW_OWNER(listener, gw_standalone, listener)->service, request);
}

static gw_status start_service(gw_standalone *s, gw_loop *loop, gw_settings *settings,
                               const char *role, gw_error *err)
{
    gw_service_config config = {loop, settings, role, NULL, gw_endpoint_address(&s->listener.at)};
    if (gw_endpoint_is_any(&s->listener.at) && (*settings->etcd || *settings->state_dir)) {
        *config.address.host = '\0';
        gw_leadership_name_host(settings, &s->listener, &config.address);
    }
    return gw_service_start(&s->service, &config, err);
}

gw_status gw_standalone_start(gw_standalone *s, gw_loop *loop, gw_settings *settings,
                              const char *role, gw_error *err)
{
    s->service.log = (gw_logger){settings->log_level, "coordinator", settings->log_format};
    s->listener = (gw_listener){.loop = loop,
                                .settings = settings,
                                .log = &s->service.log,
                                .admit = on_conn_request,
                                .takes_sites = true};
    if (gw_fds_reserve(gw_rank_count(settings) + settings->servers + SPARE_FILES,
                       "a connection from each member", err) ||
        gw_listener_open(&s->listener, GW_DEFAULT_PORT, err) ||
        start_service(s, loop, settings, role, err) ||
        gw_monitor_start(
            &(gw_monitored){loop, settings, &s->service.log, &s->listener, &s->service, NULL},
            &s->monitor, err)) {
        gw_listener_close(&s->listener);
        s->service.log.level = GW_LOG_OFF; /* there was never a job to fail */
        gw_service_stop(&s->service);
        return err->status;
    }
    gw_listener_announce(&s->listener);
    return GW_OK;
}

void gw_standalone_stop(gw_standalone *s, gw_job_outcome *outcome)
{
    gw_monitor_stop(s->monitor);
    gw_listener_close(&s->listener);
    gw_service_stop(&s->service);
    *outcome = s->service.ending;
}

static const gw_usage usage = {"coordinator",
                               "usage: gradwire coordinator --servers N --trainers M [SETTINGS]\n\n"
                               "Tracks the members of one job. Servers join it with `gradwire "
                               "server --coordinator ADDRESS`.\n",
                               GW_FOR_COORDINATOR, NULL, GW_NO_OPERANDS};

typedef struct program {
    gw_process process;
    gw_standalone standalone;
    gw_task ticker;
    unsigned signals;
} program;

static void on_signal(gw_process *process, int number)
{
    program *p = GW_OWNER(process, program, process);
    const gw_service *service = &p->standalone.service;
    char cause[96];
    if (number == SIGCHLD)
        return;
    snprintf(cause, sizeof cause, "the coordinator was stopped by %s%s",
             p->signals++ ? "another signal, " : "", gw_signal_name(number));
    if (!service->coordinator || gw_coordinator_outcome(service->coordinator)->on_trial) {
        gw_log(&service->log, GW_LOG_ERROR, "%s, while it had no job to end", cause);
        process->loop.stopping = true;
    } else {
        gw_coordinator_signal(service->coordinator, p->signals, cause);
    }
}

static void on_tick(gw_task *task)
{
    program *p = GW_OWNER(task, program, ticker);
    const gw_service *service = &p->standalone.service;
    p->process.loop.stopping |=
        service->leadership.end.status ||
        (service->coordinator && gw_coordinator_outcome(service->coordinator)->everyone_knows);
}

int gw_cmd_coordinator(int argc, char **argv)
{
    static program p = {.ticker.run = on_tick};
    gw_arguments arguments;
    gw_error err;
    if (!gw_arguments_read(&arguments, &usage, argc, argv))
        return arguments.exit_status;
    if (gw_arguments_need_job(&arguments))
        return GW_EXIT_USAGE;
    if (gw_process_init(&p.process, on_signal, &err) ||
        gw_standalone_start(&p.standalone, &p.process.loop, &arguments.settings, "", &err))
        return gw_failure(&arguments, &err);
    gw_loop_every_tick(&p.process.loop, &p.ticker);
    gw_loop_run(&p.process.loop);
    gw_job_outcome outcome;
    gw_standalone_stop(&p.standalone, &outcome);
    bool fine = !outcome.failure.status || (p.signals && outcome.stopped_cleanly);
    gw_process_destroy(&p.process);
    return fine ? GW_EXIT_OK : GW_EXIT_FAILED;
}
