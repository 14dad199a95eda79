#include "common/config/arguments.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "common/config/flags.h"

static const gw_schema *const table = &gw_settings_table;

int gw_usage_error(const gw_arguments *arguments, const char *format, ...)
{
    char text[GW_ERROR_BYTES], shown[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (arguments->log.format == GW_LOG_JSON) {
        gw_logger loud = arguments->log;
        loud.level = GW_LOG_ERROR;
        gw_log(&loud, GW_LOG_ERROR, "%s", text);
        return GW_EXIT_USAGE;
    }
    gw_escape(shown, sizeof shown, text);
    fprintf(stderr, "gradwire %s: %s\nSee 'gradwire %s --help'.\n", arguments->log.who, shown,
            arguments->log.who);
    return GW_EXIT_USAGE;
}

int gw_failure(const gw_arguments *arguments, const gw_error *err)
{
    gw_logger loud = arguments->log;
    if (err->status == GW_ERR_INVALID)
        return gw_usage_error(arguments, "%s", err->text);
    loud.level = GW_LOG_ERROR;
    gw_log(&loud, GW_LOG_ERROR, "%s", err->text);
    return GW_EXIT_FAILED;
}

bool gw_arguments_read(gw_arguments *arguments, const gw_command *command, int argc, char **argv,
                       void *options)
{
    gw_command_line line = {.options = options, .settings = &arguments->settings};
    gw_error err;
    *arguments = (gw_arguments){.log.level = GW_LOG_INFO};
    snprintf(arguments->log.who, sizeof arguments->log.who, "%s", command->name);
    gw_settings_init(&arguments->settings);
    gw_status status = gw_flags_parse(command, argc, argv, &line, &err);
    arguments->operands = line.operands;
    arguments->flagged = arguments->settings.given;
    if (line.help) {
        gw_command_print_help(command);
        return false;
    }
    if (status || gw_settings_finish(&arguments->settings, &arguments->log, &err)) {
        arguments->exit_status = gw_usage_error(arguments, "%s", err.text);
        return false;
    }
    gw_arguments_warn_unused(arguments, command->roles);
    arguments->flagged &= gw_schema_flagged(table, command->roles);
    return true;
}

bool gw_arguments_has_flag(const gw_arguments *arguments, const char *setting)
{
    return arguments->flagged & gw_schema_bit(table, gw_schema_find(table, setting));
}

void gw_arguments_warn_unused(const gw_arguments *arguments, uint32_t roles)
{
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char flag[GW_FLAG_BYTES];
        gw_flag_spell(row->name, flag);
        if (arguments->flagged & gw_schema_bit(table, row) && !(row->flags & roles))
            gw_log(&arguments->log, GW_LOG_WARNING, "%s has no effect here: it is for %s", flag,
                   row->flags & GW_FOR_COORDINATOR ? "the process that hosts the coordinator"
                   : row->flags & GW_FOR_LAUNCHER  ? "`gradwire run`"
                   : row->flags & GW_FOR_SERVER    ? "servers"
                                                   : "trainers");
    }
}

int gw_arguments_need_job(const gw_arguments *arguments)
{
    const gw_settings *settings = &arguments->settings;
    if (!settings->job.servers || !settings->job.trainers)
        return gw_usage_error(arguments, "a job needs --servers N and --trainers M");
    return gw_arguments_check_job(arguments);
}

int gw_arguments_check_job(const gw_arguments *arguments)
{
    const gw_settings *settings = &arguments->settings;
    if (settings->job.checkpoint_every && !*settings->job.checkpoint_dir)
        return gw_usage_error(arguments, "--checkpoint-every needs --checkpoint-dir");
    if (settings->job.resume && !*settings->job.checkpoint_dir)
        return gw_usage_error(arguments, "--resume needs --checkpoint-dir");
    return GW_EXIT_OK;
}
