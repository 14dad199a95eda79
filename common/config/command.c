#include "common/config/command.h"

#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

void gw_flag_spell(const char *name, char out[GW_FLAG_BYTES])
{
    snprintf(out, GW_FLAG_BYTES, "--%s", name);
    while ((out = strchr(out, '_')))
        *out = '-';
}

/* `gradwire run` hosts the coordinator, so it refuses to be given the address of another. */
bool gw_command_lists(const gw_command *command, const gw_setting *setting)
{
    bool refused = command->roles & GW_FOR_LAUNCHER && strcmp(setting->name, "coordinator") == 0;
    return setting->flags & command->roles && !(setting->flags & GW_SECRET) && !refused;
}

int gw_help_summary_length(const gw_setting *row)
{
    const char *stop = strstr(row->help, ". ");
    return stop ? (int)(stop + 1 - row->help) : (int)strlen(row->help);
}

static void print_synopses(const gw_synopsis *first)
{
    int width = 0;
    for (const gw_synopsis *s = first; s->line; s++)
        if ((int)strlen(s->line) > width)
            width = (int)strlen(s->line);
    for (const gw_synopsis *s = first; s->line; s++) {
        fputs(s == first ? "usage: " : "       ", stdout);
        if (s->remark)
            printf("%-*s   %s\n", width, s->line, s->remark);
        else
            puts(s->line);
    }
}

static void print_option(const gw_setting *row)
{
    char flag[GW_FLAG_BYTES];
    int letter = (int)(row->flags & GW_OPTION_LETTER);
    gw_flag_spell(row->name, flag);
    printf(letter ? "  -%c, " : "      ", letter);
    printf("%-18s %s", flag, row->help);
    printf(row->fallback ? " Default: %s.\n" : "\n", row->fallback);
}

static void print_setting(const gw_setting *row)
{
    char flag[GW_FLAG_BYTES], choices[256];
    gw_flag_spell(row->name, flag);
    printf("  %-19s %.*s", flag, gw_help_summary_length(row), row->help);
    printf(row->fallback ? " [%s]\n" : "\n", row->fallback);
    if (row->type != GW_TYPE_CHOICE)
        return;
    gw_setting_accepts(row, choices, sizeof choices);
    printf("%22sIt takes %s.\n", "", choices);
}

void gw_command_print_help(const gw_command *command)
{
    print_synopses(command->synopses);
    printf("\n%s\n%s", command->about, command->options.count ? "\n" : "");
    for (size_t i = 0; i < command->options.count; i++)
        if (command->options.rows[i].help)
            print_option(&command->options.rows[i]);
    if (command->roles)
        puts("\nSettings (each is also a GW_ variable; `gradwire settings` has more on them):");
    for (size_t i = 0; i < gw_settings_table.count; i++)
        if (gw_command_lists(command, &gw_settings_table.rows[i]))
            print_setting(&gw_settings_table.rows[i]);
}

int gw_command_refuse(const gw_command *command, const gw_error *err)
{
    gw_print_line(stderr, "gradwire: %s", err->text);
    gw_print_line(stderr, "usage: %s", command->synopses[0].line);
    return GW_EXIT_USAGE;
}
