#include "tools/cli/arguments.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

static const gw_schema *const table = &gw_settings_table;

void gw_setting_flag(const gw_setting *row, char out[64])
{
    snprintf(out, 64, "--%s", row->name);
    while ((out = strchr(out, '_')))
        *out = '-';
}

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

static void print_help(const gw_usage *usage)
{
    printf("%s\nSettings (each is also a GW_ variable; `gradwire settings` has more on them):\n",
           usage->text);
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char flag[64];
        bool own_affair = usage->roles & GW_FOR_LAUNCHER && strcmp(row->name, "coordinator") == 0;
        if (!(row->flags & usage->roles) || row->flags & GW_SECRET || own_affair)
            continue;
        gw_setting_flag(row, flag);
        const char *stop = strstr(row->help, ". ");
        printf("  %-19s %.*s%s%s%s\n", flag,
               stop ? (int)(stop + 1 - row->help) : (int)strlen(row->help), row->help,
               row->fallback ? " [" : "", row->fallback ? row->fallback : "",
               row->fallback ? "]" : "");
        if (row->type == GW_TYPE_CHOICE) {
            char choices[256];
            gw_setting_accepts(row, choices, sizeof choices);
            printf("%22sIt takes %s.\n", "", choices);
        }
    }
}

/* What follows "--flag=", or NULL. */
static char *value_of(const char *flag, char *word)
{
    size_t length = strlen(flag);
    return strncmp(word, flag, length) == 0 && word[length] == '=' ? word + length + 1 : NULL;
}

static gw_status read_words(gw_arguments *arguments, const gw_usage *usage, char **words,
                            bool *help, gw_error *err)
{
    char **kept = arguments->operands = words;
    bool flags_end = false;
    while (*words && !*help) {
        if (!flags_end && strcmp(*words, "--") == 0) {
            flags_end = true;
            words++;
        } else if (flags_end || **words != '-') {
            flags_end |= usage->operands == GW_COMMAND_OPERANDS;
            *kept++ = *words++;
        } else if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) {
            *help = true;
        } else if (usage->flag && strcmp(*words, usage->flag) == 0) {
            arguments->flag = true;
            words++;
        } else if (usage->flag && usage->operands && value_of(usage->flag, *words)) {
            arguments->flag = true;
            *kept++ = value_of(usage->flag, *words++);
        } else if ((*words)[1] != '-') {
            return gw_fail(err, GW_ERR_INVALID, "there is no flag %s", *words);
        } else if (gw_settings_read_flag(&arguments->settings, &words, err)) {
            return err->status;
        }
    }
    *kept = NULL;
    if (usage->operands != GW_COMMAND_OPERANDS && kept - arguments->operands > (int)usage->operands)
        return gw_fail(err, GW_ERR_INVALID, "unexpected argument '%s'",
                       arguments->operands[usage->operands]);
    return GW_OK;
}

bool gw_arguments_read(gw_arguments *arguments, const gw_usage *usage, int argc, char **argv)
{
    (void)argc;
    bool help = false;
    gw_error err;
    *arguments = (gw_arguments){.log.level = GW_LOG_INFO};
    snprintf(arguments->log.who, sizeof arguments->log.who, "%s", usage->name);
    gw_settings_init(&arguments->settings);
    gw_status status = read_words(arguments, usage, argv + 1, &help, &err);
    arguments->flagged = arguments->settings.given;
    if (help) {
        print_help(usage);
        return false;
    }
    if (status || gw_settings_finish(&arguments->settings, &arguments->log, &err)) {
        arguments->exit_status = gw_usage_error(arguments, "%s", err.text);
        return false;
    }
    gw_arguments_warn_unused(arguments, usage->roles);
    arguments->flagged &= gw_schema_flagged(table, usage->roles);
    return true;
}

bool gw_arguments_has_flag(const gw_arguments *arguments, const char *setting)
{
    return arguments->flagged & gw_schema_bit(table, gw_schema_find(table, setting));
}

void gw_arguments_warn_unused(const gw_arguments *arguments, uint32_t roles)
{
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char flag[64];
        gw_setting_flag(row, flag);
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
    if (!settings->servers || !settings->trainers)
        return gw_usage_error(arguments, "a job needs --servers N and --trainers M");
    return gw_arguments_check_job(arguments);
}

int gw_arguments_check_job(const gw_arguments *arguments)
{
    const gw_settings *settings = &arguments->settings;
    if (settings->checkpoint_every && !*settings->checkpoint_dir)
        return gw_usage_error(arguments, "--checkpoint-every needs --checkpoint-dir");
    if (settings->resume && !*settings->checkpoint_dir)
        return gw_usage_error(arguments, "--resume needs --checkpoint-dir");
    return GW_EXIT_OK;
}
