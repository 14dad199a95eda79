#include "tools/manual/pages.h"

#include <ctype.h>
#include <string.h>

#include "common/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/reference.h"
#include "tools/manual/roff.h"

static void put_flag(gw_roff *page, int letter, const gw_setting *row, int help_length)
{
    char flag[GW_FLAG_BYTES], tag[GW_FLAG_BYTES + 8] = "";
    gw_flag_spell(row->name, flag);
    if (letter)
        gw_append(tag, sizeof tag, "-%c, ", letter);
    gw_append(tag, sizeof tag, "%s", flag);
    gw_roff_item(page, tag);
    gw_roff_text(page, "%.*s", help_length, row->help);
    if (row->fallback)
        gw_roff_text(page, "Default: %s.", row->fallback);
}

static void put_settings(gw_roff *page, const gw_command *command)
{
    gw_roff_paragraph(page);
    gw_roff_text(page, "Settings, of which `gradwire-settings`(7) says more:");
    for (size_t i = 0; i < gw_settings_table.count; i++) {
        const gw_setting *row = &gw_settings_table.rows[i];
        char choices[256];
        if (!gw_command_lists(command, row))
            continue;
        put_flag(page, 0, row, gw_help_summary_length(row));
        gw_setting_accepts(row, choices, sizeof choices);
        if (row->type == GW_TYPE_CHOICE)
            gw_roff_text(page, "It takes %s.", choices);
    }
}

static void put_command(gw_roff *page, const gw_command *command)
{
    char title[64];
    snprintf(title, sizeof title, "gradwire %s", command->name);
    gw_roff_subsection(page, title);
    gw_roff_text(page, "%c%s.", toupper((unsigned char)*command->summary), command->summary + 1);
    for (const gw_synopsis *synopsis = command->synopses; synopsis->line; synopsis++) {
        gw_roff_code(page, synopsis->line, false);
        if (synopsis->remark)
            gw_roff_text(page, "%s", synopsis->remark);
    }
    gw_roff_paragraph(page);
    gw_roff_text(page, "%s", command->about);
    for (size_t i = 0; i < command->options.count; i++) {
        const gw_setting *row = &command->options.rows[i];
        if (row->help)
            put_flag(page, (int)(row->flags & GW_OPTION_LETTER), row, (int)strlen(row->help));
    }
    if (command->roles)
        put_settings(page, command);
}

void gw_manual_commands(FILE *out)
{
    gw_roff page = gw_roff_begin(out, "gradwire", 1,
                                 "run and inspect jobs of an RDMA-native parameter server");
    gw_roff_section(&page, "Synopsis");
    gw_roff_code(&page, "gradwire COMMAND [--help | ARGUMENTS]", false);
    gw_roff_code(&page, "gradwire --version", false);
    gw_roff_section(&page, "Description");
    gw_roff_text(&page, "Servers keep a model's parameters and run the optimizer. Trainers push\n"
                        "gradients to them and pull the result, over RDMA, shared memory or TCP.\n"
                        "Logs go to standard error.");
    gw_roff_section(&page, "Commands");
    for (const gw_command *const *command = gw_commands; *command; command++)
        put_command(&page, *command);
    gw_roff_section(&page, "Environment");
    gw_roff_text(&page, "Every setting is also a variable: `--dead-after` is `GW_DEAD_AFTER`.\n"
                        "`GW_TOKEN` holds the job's secret and `GW_ETCD_PASSWORD` etcd's; neither\n"
                        "has a flag.");
    gw_roff_section(&page, "Exit status");
    gw_roff_text(&page, "0 for success, 2 for wrong usage, and otherwise 1.");
    gw_roff_section(&page, "See also");
    gw_roff_text(&page, "`gradwire`(3), `gradwire-settings`(7)");
}

static void put_reference_section(gw_roff *page, const gw_reference_section *section)
{
    gw_roff_section(page, section->title);
    gw_roff_text(page, "%s", section->intro);
    for (size_t i = 0; i < section->schema->count; i++) {
        const gw_setting *row = &section->schema->rows[i];
        gw_reference_entry entry = section->describe(row);
        char tag[256];
        snprintf(tag, sizeof tag, row->fallback ? "%s=%s" : "%s", row->name, row->fallback);
        gw_roff_item(page, tag);
        gw_roff_text(page, "%s%s", row->help, entry.remark);
        gw_roff_text(page, "It takes %s. For: %s.", entry.accepts, entry.scope);
    }
}

void gw_manual_settings(FILE *out)
{
    gw_roff page =
        gw_roff_begin(out, "gradwire-settings", 7, "settings of jobs, processes and tensors");
    for (const gw_reference_section *section = gw_reference; section->title; section++)
        put_reference_section(&page, section);
    gw_roff_section(&page, "See also");
    gw_roff_text(&page, "`gradwire`(1), `gradwire`(3)");
}
