#include "tools/cli/settings.h"

#include <stdio.h>

#include "common/base/list.h"
#include "common/config/conflicts.h"
#include "common/config/flags.h"
#include "tools/cli/reference.h"

typedef struct settings_options {
    bool markdown;
} settings_options;

static const gw_setting option_rows[] = {
    GW_BARE_OPTION(settings_options, markdown, "Print Markdown tables.")};

static void print_section(const gw_reference_section *section, bool markdown)
{
    printf("\n%s%s\n\n%s\n", markdown ? "## " : "", section->title, section->intro);
    if (markdown)
        puts("| Setting | Default | Takes | For | Meaning |\n| --- | --- | --- | --- | --- |");
    for (size_t i = 0; i < section->schema->count; i++) {
        const gw_setting *row = &section->schema->rows[i];
        const char *fallback = row->fallback ? row->fallback : "";
        gw_reference_entry entry = section->describe(row);
        if (markdown)
            printf("| `%s` | %s | %s | %s | %s%s |\n", row->name, fallback, entry.accepts,
                   entry.scope, row->help, entry.remark);
        else
            printf("%s%s%s  (%s; for %s)\n    %s%s\n", row->name, *fallback ? "=" : "", fallback,
                   entry.accepts, entry.scope, row->help, entry.remark);
    }
}

static void print_conflicts(const gw_reference_section *section, bool markdown)
{
    bool of_job = section->schema == &gw_settings_table;
    uint32_t times = of_job ? GW_CHECK_ALL_OF_JOB : GW_CHECK_ALL_OF_TENSOR;
    char text[GW_ERROR_BYTES];
    printf("\n%s%s settings that refuse each other\n\n", markdown ? "### " : "",
           of_job ? "Job" : "Tensor");
    for (size_t i = 0; gw_conflict_describe(times, i, text, sizeof text); i++)
        printf("- %s.\n", text);
}

static int list(const gw_command *command, int argc, char **argv)
{
    settings_options options = {0};
    gw_command_line line = {.options = &options};
    gw_error err;
    if (gw_flags_parse(command, argc, argv, &line, &err))
        return gw_command_refuse(command, &err);
    if (line.help) {
        gw_command_print_help(command);
        return GW_EXIT_OK;
    }
    if (options.markdown)
        puts("# Settings\n\n`gradwire settings --markdown` writes this page from the tables in the "
             "code.");
    for (const gw_reference_section *section = gw_reference; section->title; section++) {
        print_section(section, options.markdown);
        print_conflicts(section, options.markdown);
    }
    return GW_EXIT_OK;
}

const gw_command gw_cmd_settings = {
    .name = "settings",
    .summary = "list every setting",
    .synopses = {{"gradwire settings [--markdown]", NULL}},
    .about = "Lists every setting, with its default, what it takes and who reads it.",
    .options = {option_rows, GW_LENGTH(option_rows)},
    .run = list,
};
