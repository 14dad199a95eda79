#include "tools/cli/coordinator.h"

#include <stdio.h>

#include "common/config/arguments.h"
#include "common/os/process.h"
#include "tools/launcher/standalone.h"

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

static int coordinate(const gw_command *command, int argc, char **argv)
{
    static program p = {.ticker.run = on_tick};
    gw_arguments arguments;
    gw_error err;
    if (!gw_arguments_read(&arguments, command, argc, argv, NULL))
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

const gw_command gw_cmd_coordinator = {
    .name = "coordinator",
    .summary = "track a job's members, apart from any server",
    .synopses = {{"gradwire coordinator --servers N --trainers M [SETTINGS]", NULL}},
    .about = "Tracks the members of one job. Servers join it with\n"
             "`gradwire server --coordinator ADDRESS`.",
    .roles = GW_FOR_COORDINATOR,
    .run = coordinate,
};
