#include "tools/launcher/run.h"

#include "common/os/identity.h"
#include "tools/launcher/agent.h"
#include "tools/launcher/leader.h"

/* Children may change their directory, so they get absolute paths, unless those would not fit. */
static void make_paths_absolute(gw_settings *settings)
{
    const gw_schema *table = &gw_settings_table;
    gw_error ignored;
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char *path = (char *)settings + row->offset;
        if (row->type == GW_TYPE_PATH && *path)
            gw_absolute_path(path, path, GW_SETTING_TEXT, &ignored);
    }
}

static int run(const gw_command *command, int argc, char **argv)
{
    static gw_arguments arguments;
    static gw_task_identity self;
    gw_error err;
    if (!gw_arguments_read(&arguments, command, argc, argv, NULL))
        return arguments.exit_status;
    if (gw_task_identify(&arguments.settings, &self, &err))
        return gw_failure(&arguments, &err);
    if (!self.tasks && !(arguments.settings.job.servers && arguments.settings.job.trainers))
        return gw_usage_error(&arguments, "a job needs --servers N and --trainers M, unless srun "
                                          "or mpirun starts this command");
    if (gw_arguments_check_job(&arguments))
        return GW_EXIT_USAGE;
    if (!*arguments.operands)
        return gw_usage_error(&arguments, "name the trainers' command, after --");
    if (gw_arguments_has_flag(&arguments, "coordinator"))
        return gw_usage_error(&arguments,
                              "run hosts the coordinator itself; choose its address with --listen");
    if (*arguments.settings.server.etcd || *arguments.settings.server.state_dir)
        return gw_usage_error(&arguments,
                              "%s cannot go with run, whose processes all end with it; start them "
                              "with `gradwire server` and `gradwire coordinator`",
                              *arguments.settings.server.etcd ? "etcd" : "state_dir");
    make_paths_absolute(&arguments.settings);
    if (self.repeated)
        gw_log(&arguments.log, GW_LOG_INFO,
               "each of the launcher's tasks runs a whole job of its own; for one job across them, "
               "leave out --trainers");
    return self.task ? gw_run_as_agent(&arguments, &self) : gw_run_as_leader(&arguments, &self);
}

const gw_command gw_cmd_run = {
    .name = "run",
    .summary = "start a whole job, on this host or under srun or mpirun",
    .synopses = {{"gradwire run --servers N --trainers M [SETTINGS] -- COMMAND...", NULL},
                 {"srun|mpirun gradwire run [SETTINGS] -- COMMAND...", NULL}},
    .about = "Starts a whole job on this host: a coordinator, N servers and M copies of COMMAND.\n"
             "Under srun or mpirun, and without --trainers, each task runs one copy and each node\n"
             "one server. Each copy gets GW_COORDINATOR, GW_RANK, GW_TRAINERS and GW_TOKEN, and\n"
             "torchrun's variables.",
    .roles = GW_FOR_LAUNCHER | GW_FOR_COORDINATOR | GW_FOR_SERVER,
    .max_operands = GW_COMMAND_OPERANDS,
    .run = run,
};
