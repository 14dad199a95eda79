#include "perf/support/benchmark.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/text.h"

bool gw_perf_read_flags(const gw_command *command, int argc, char **argv, gw_command_line *line,
                        int *status)
{
    gw_error err;
    *status = gw_flags_parse(command, argc, argv, line, &err) ? gw_perf_failed(command, &err)
                                                              : GW_EXIT_OK;
    if (line->help)
        gw_command_print_help(command);
    return *status == GW_EXIT_OK && !line->help;
}

gw_status gw_perf_set(gw_settings *job, const char *name, gw_error *err, const char *format, ...)
{
    char value[2 * GW_SETTING_TEXT];
    va_list args;
    va_start(args, format);
    vsnprintf(value, sizeof value, format, args);
    va_end(args);
    return gw_schema_set(&gw_settings_table, job, name, value, &job->given, err);
}

int gw_perf_failed(const gw_command *command, const gw_error *err)
{
    bool usage = err->status == GW_ERR_INVALID;
    gw_print_line(stderr, "gradwire %s: %s%s", command->name, err->text,
                  usage ? "; see --help" : "");
    return usage ? GW_EXIT_USAGE : GW_EXIT_FAILED;
}

gw_status gw_perf_start(const char *const *argv, pid_t *pid, FILE **output, gw_error *err)
{
    static const gw_logger log = {.level = GW_LOG_ERROR, .who = "perf"};
    const gw_child_spec spec = {.argv = argv, .log = &log, .death_signal = SIGTERM};
    return gw_child_start(&spec, pid, output, err);
}

gw_status gw_perf_run_for_json(const char *what, const char *const *argv, json_t **value,
                               gw_error *err)
{
    pid_t pid;
    FILE *output;
    if (gw_perf_start(argv, &pid, &output, err))
        return err->status;
    json_error_t problem;
    *value = json_loadf(output, 0, &problem);
    if (!gw_child_wait(pid, output)) {
        json_decref(*value);
        *value = NULL;
        return gw_fail(err, GW_ERR_JOB, "%s failed", what);
    }
    if (!*value)
        return gw_fail(err, GW_ERR_JOB, "%s printed no result: %s", what, problem.text);
    return GW_OK;
}
