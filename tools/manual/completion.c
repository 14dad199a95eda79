#include "tools/manual/completion.h"

#include <string.h>

#include "common/base/text.h"
#include "tools/cli/commands.h"
#include "tools/launcher/run.h"

static void put_flag(FILE *out, const char *context, const char *flag, const gw_setting *row,
                     bool is_setting)
{
    int length = gw_help_summary_length(row);
    size_t offered = row->max > 0 ? (size_t)row->max : SIZE_MAX;
    fprintf(out, "%s|%s|", context, flag);
    if (row->type == GW_TYPE_BOOL && is_setting)
        fputs("true false", out);
    for (size_t i = 0; row->type == GW_TYPE_CHOICE && i < offered && row->choices[i]; i++)
        fprintf(out, "%s%s", i ? " " : "", row->choices[i]);
    fprintf(out, "|%.*s\n", length - (row->help[length - 1] == '.'), row->help);
}

static void put_flags(FILE *out, const gw_command *command)
{
    const gw_command *lister = command->runs_a_job ? &gw_cmd_run : command;
    char flag[GW_FLAG_BYTES];
    for (size_t i = 0; i < command->options.count; i++) {
        const gw_setting *row = &command->options.rows[i];
        char letter = (char)(row->flags & GW_OPTION_LETTER);
        if (!row->help)
            continue;
        if (letter)
            put_flag(out, command->name, (char[]){'-', letter, '\0'}, row, false);
        gw_flag_spell(row->name, flag);
        put_flag(out, command->name, flag, row, false);
    }
    for (size_t i = 0; i < gw_settings_table.count; i++) {
        const gw_setting *row = &gw_settings_table.rows[i];
        gw_flag_spell(row->name, flag);
        if (gw_command_lists(lister, row) && !gw_schema_find(&command->options, row->name))
            put_flag(out, command->name, flag, row, true);
    }
    fprintf(out, "%s|--help||Show the usage\n", command->name);
}

/* Commands that share their first word, such as "checkpoint", follow each other in gw_commands. */
static void put_words(FILE *out)
{
    const char *previous = "";
    for (const gw_command *const *command = gw_commands; *command; command++) {
        const char *name = (*command)->name, *summary = (*command)->summary;
        int length = (int)strcspn(name, " ");
        bool has_verb = name[length];
        if (strncmp(name, previous, (size_t)length + 1) != 0)
            fprintf(out, "|%.*s||%s\n", length, name, has_verb ? "" : summary);
        if (has_verb)
            fprintf(out, "%.*s|%s||%s\n", length, name, name + length + 1, summary);
        put_flags(out, *command);
        previous = name;
    }
    fputs("|--version||Show the version\n", out);
}

void gw_manual_completion(FILE *out, FILE *script)
{
    char line[512];
    while (fgets(line, sizeof line, script))
        if (strcmp(line, "@WORDS@\n") == 0)
            put_words(out);
        else
            fputs(line, out);
}
