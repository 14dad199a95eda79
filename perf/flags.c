#include "perf/flags.h"

#include <stdio.h>
#include <string.h>

#include "tools/cli/commands.h"

static void print_help(const gw_perf_command *command)
{
    printf("usage: gradwire perf %s [OPTIONS]\n\n%s\n\n", command->name, command->about);
    for (size_t i = 0; i < command->options.count; i++) {
        const gw_setting *row = &command->options.rows[i];
        if (row->help && row->fallback)
            printf("  --%-11s %s Default: %s.\n", row->name, row->help, row->fallback);
        else if (row->help)
            printf("  --%-11s %s\n", row->name, row->help);
    }
}

static gw_status read_flag(char ***words, const gw_table *options, void *values, gw_settings *job,
                           gw_error *err)
{
    uint64_t given = 0;
    if (strncmp(**words, "--", 2) != 0)
        return gw_fail(err, GW_ERR_INVALID, "unexpected argument '%s'", **words);
    if (job && gw_table_find_flag(&gw_settings_table, **words))
        return gw_settings_read_flag(job, words, err);
    if (!gw_table_find_flag(options, **words))
        return gw_fail(err, GW_ERR_INVALID, "unknown option '%.*s'", (int)strcspn(**words, "="),
                       **words);
    return gw_table_read_flag(options, values, words, &given, err);
}

bool gw_perf_read_flags(const gw_perf_command *command, int argc, char **argv, void *values,
                        gw_settings *job, int *status)
{
    gw_table_defaults(&command->options, values);
    for (char **words = argv + 1; words < argv + argc;) {
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) {
            print_help(command);
            *status = GW_EXIT_OK;
            return false;
        }
        gw_error err;
        if (read_flag(&words, &command->options, values, job, &err)) {
            *status = gw_perf_failed(command, &err);
            return false;
        }
    }
    return true;
}

int gw_perf_failed(const gw_perf_command *command, const gw_error *err)
{
    bool usage = err->status == GW_ERR_INVALID;
    fprintf(stderr, "gradwire perf %s: %s%s\n", command->name, err->text,
            usage ? "; see --help" : "");
    return usage ? GW_EXIT_USAGE : GW_EXIT_FAILED;
}
