#include "tools/cli/server.h"

#include "common/config/arguments.h"
#include "common/os/process.h"
#include "server/runtime/server.h"
#include "tools/metrics/monitor.h"

typedef struct program {
    gw_process process;
    gw_server server;
    gw_monitor *monitor;
} program;

static void on_signal(gw_process *process, int number)
{
    if (number != SIGCHLD)
        gw_server_stop(&GW_OWNER(process, program, process)->server, gw_signal_name(number));
}

static int serve(const gw_command *command, int argc, char **argv)
{
    static program p;
    gw_arguments arguments;
    gw_settings *settings = &arguments.settings;
    gw_error err;
    if (!gw_arguments_read(&arguments, command, argc, argv, NULL))
        return arguments.exit_status;
    /* A job described on the command line beats a GW_COORDINATOR that is meant for its trainers. */
    if (gw_arguments_has_flag(&arguments, "servers") &&
        !gw_arguments_has_flag(&arguments, "coordinator"))
        *settings->net.coordinator = '\0';
    if (*settings->net.coordinator)
        gw_arguments_warn_unused(&arguments, GW_FOR_SERVER | GW_JOB_WIDE);
    else if (!settings->job.servers && !settings->job.trainers)
        return gw_usage_error(&arguments, "give --coordinator ADDRESS to join a job, or --servers "
                                          "N and --trainers M to start one");
    else if (gw_arguments_need_job(&arguments))
        return GW_EXIT_USAGE;

    if (gw_process_init(&p.process, on_signal, &err))
        return gw_failure(&arguments, &err);
    gw_status status = gw_server_start(&p.server, &p.process.loop, settings, &err);
    if (!status)
        status =
            gw_monitor_start(&(gw_monitored){&p.process.loop, &p.server.settings, &p.server.log,
                                             &p.server.listener, &p.server.service, &p.server},
                             &p.monitor, &err);
    if (!status)
        gw_loop_run(&p.process.loop);
    gw_monitor_stop(p.monitor);
    int exit_status = status                    ? gw_failure(&arguments, &err)
                      : p.server.outcome.status ? GW_EXIT_FAILED
                                                : GW_EXIT_OK;
    gw_server_destroy(&p.server);
    gw_process_destroy(&p.process);
    return exit_status;
}

const gw_command gw_cmd_server = {
    .name = "server",
    .summary = "hold a share of the parameters",
    .synopses = {{"gradwire server --servers N --trainers M [SETTINGS]",
                  "host the job's coordinator too"},
                 {"gradwire server --coordinator ADDRESS [SETTINGS]", "join a job"}},
    .about = "Holds a share of the parameters until the last trainer has closed. SIGTERM ends the\n"
             "job, after a checkpoint if it has a checkpoint_dir.",
    .roles = GW_FOR_SERVER | GW_FOR_COORDINATOR,
    .run = serve,
};
