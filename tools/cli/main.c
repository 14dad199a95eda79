/* The gradwire command: finds the subcommand. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/os/log.h"
#include "tools/cli/commands.h"

static const struct command {
    const char *name, *verb;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"run", NULL, gw_cmd_run, "start a whole job, on this host or under srun or mpirun"},
    {"server", NULL, gw_cmd_server, "hold a share of the parameters"},
    {"coordinator", NULL, gw_cmd_coordinator, "track a job's members, apart from any server"},
    {"status", NULL, gw_cmd_status, "show a running job, and what it waits for"},
    {"scale", NULL, gw_cmd_scale, "drain a server of a running job"},
    {"doctor", NULL, gw_cmd_doctor, "check this host, and say which paths trainers get"},
    {"checkpoint", "save", gw_cmd_checkpoint_save, "have a running job save a checkpoint"},
    {"checkpoint", "inspect", gw_cmd_checkpoint_inspect, "list what a checkpoint holds"},
    {"checkpoint", "verify", gw_cmd_checkpoint_verify, "check every byte of a checkpoint"},
    {"checkpoint", "export", gw_cmd_checkpoint_export, "write its values as one safetensors file"},
    {"token", "issue", gw_cmd_token_issue, "make a token for one site of a federated job"},
    {"token", "withdraw", gw_cmd_token_withdraw, "shut that site out"},
    {"perf", "push_bw", gw_cmd_perf_fabric, "measure the rate from trainers to a server"},
    {"perf", "pull_bw", gw_cmd_perf_fabric, "measure the rate from a server to trainers"},
    {"perf", "push_lat", gw_cmd_perf_fabric, "measure how long a push takes"},
    {"perf", "pull_lat", gw_cmd_perf_fabric, "measure how long a pull takes"},
    {"perf", "step", gw_cmd_perf_step, "time whole training steps"},
    {"perf", "recovery", gw_cmd_perf_recovery, "time how soon survivors resume after a death"},
    {"perf", "kernels", gw_cmd_perf_kernels, "time the update kernels"},
    {"settings", NULL, gw_cmd_settings, "list every setting"},
};

static void usage(FILE *out)
{
    fputs("usage: gradwire COMMAND [--help | ARGUMENTS]\n\n", out);
    for (const struct command *c = commands; c < commands + GW_LENGTH(commands); c++)
        fprintf(out, "  %s %-*s %s\n", c->name, 19 - (int)strlen(c->name), c->verb ? c->verb : "",
                c->summary);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/*
 * The log's last lines say how the job ended, so they wait for their reader like any program's
 * output. A command that ran a loop has left these signals blocked; one of them ends the wait.
 */
static int finish(int status)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGHUP);
    while (!gw_log_flush(GW_TICK)) {
        if (sigtimedwait(&stop, NULL, &(struct timespec){0}) > 0) {
            fflush(stdout);
            _exit(status);
        }
    }
    return status;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "", *verb = argc > 2 ? argv[2] : "";
    bool has_verbs = false;
    for (const struct command *c = commands; c < commands + GW_LENGTH(commands); c++) {
        int skip = c->verb ? 2 : 1;
        if (strcmp(name, c->name) != 0)
            continue;
        if (!c->verb || strcmp(verb, c->verb) == 0)
            return finish(c->run(argc - skip, argv + skip));
        has_verbs = true;
    }
    if (strcmp(name, "--version") == 0) {
        puts("gradwire " GW_VERSION);
        return GW_EXIT_OK;
    }
    bool help = asks_for_help(has_verbs ? verb : name);
    if (has_verbs && !*verb)
        fprintf(stderr, "gradwire: %s needs one of the verbs below\n", name);
    else if (!help && *name)
        gw_print_line(stderr, "gradwire: there is no command '%s%s%s'", name, has_verbs ? " " : "",
                      has_verbs ? verb : "");
    usage(help ? stdout : stderr);
    return help ? GW_EXIT_OK : GW_EXIT_USAGE;
}
