#include "perf/flags.h"

#include <stdio.h>
#include <string.h>

#include "tools/cli/commands.h"

typedef struct target {
    const gw_table *table;
    void *values;
    uint64_t *given;
} target;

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

/* "dead_after" from "--dead-after=1s" */
static void flag_name(const char *word, char name[64])
{
    snprintf(name, 64, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    for (; *name; name++)
        if (*name == '-')
            *name = '_';
}

/* Reads the flag at `**words`, and moves past it and its value. */
static gw_status read_flag(char ***words, const target *own, const target *job, gw_error *err)
{
    const char *word = *(*words)++;
    if (strncmp(word, "--", 2) != 0)
        return gw_fail(err, GW_ERR_INVALID, "unexpected argument '%s'", word);
    char name[64];
    flag_name(word, name);
    const target *to = job->values && !gw_table_find(own->table, name) ? job : own;
    const gw_setting *row = gw_table_find(to->table, name);
    if (!row || row->flags & GW_SECRET)
        return gw_fail(err, GW_ERR_INVALID, "unknown option '%.*s'", (int)strcspn(word, "="), word);

    const char *equals = strchr(word, '=');
    const char *value = equals ? equals + 1 : row->type == GW_TYPE_BOOL ? "true" : *(*words)++;
    if (!value)
        return gw_fail(err, GW_ERR_INVALID, "%s needs a value", word);
    return gw_table_set(to->table, to->values, name, value, to->given, err);
}

bool gw_perf_read_flags(const gw_perf_command *command, int argc, char **argv, void *values,
                        gw_settings *job, int *status)
{
    uint64_t given = 0;
    const target own = {&command->options, values, &given};
    const target settings = {&gw_settings_table, job, job ? &job->given : NULL};
    gw_table_defaults(own.table, values);
    for (char **words = argv + 1; words < argv + argc;) {
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) {
            print_help(command);
            *status = GW_EXIT_OK;
            return false;
        }
        gw_error err;
        if (read_flag(&words, &own, &settings, &err)) {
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
