#include "perf/support/flags.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "tools/cli/arguments.h"

typedef struct reader {
    const gw_perf_command *command;
    void *values;
    gw_settings *job;
    char **words;
    gw_row_set given;
    gw_error err;
} reader;

static void print_help(const gw_perf_command *command)
{
    printf("usage: gradwire perf %s [OPTIONS]", command->name);
    for (const char *letter = command->operand; letter && *letter; letter++)
        printf("%s%c%s", letter == command->operand ? " [" : "", toupper(*letter),
               letter[1] ? "" : "]");
    printf("\n\n%s\n\n", command->about);
    for (size_t i = 0; i < command->options.count; i++) {
        const gw_setting *row = &command->options.rows[i];
        char flag[64];
        if (!row->help)
            continue;
        gw_setting_flag(row, flag);
        printf(row->flags ? "  -%c, " : "      ", (int)row->flags);
        printf("%-18s %s", flag, row->help);
        printf(row->fallback ? " Default: %s.\n" : "\n", row->fallback);
    }
}

/* Whether "--a-b=c" spells the name "a_b" or "a-b". */
static bool spells(const char *word, const char *name)
{
    for (word += 2; *name; word++, name++)
        if (*word != *name && !(*word && strchr("-_", *word) && strchr("-_", *name)))
            return false;
    return !*word || *word == '=';
}

/* `value` is the text that was joined to the flag, or NULL. */
static gw_status read_foreign(reader *r, const gw_foreign_flag *flag, const char *value)
{
    if (flag->treatment == GW_IGNORED)
        return GW_OK;
    if (flag->harmless && !value && *r->words)
        value = *r->words++;
    if (flag->harmless && value && strcmp(value, flag->harmless) == 0)
        return GW_OK;
    char letter[8] = "";
    if (flag->letter)
        snprintf(letter, sizeof letter, "-%c, ", flag->letter);
    return gw_fail(&r->err, GW_ERR_INVALID, "%s--%s %s%s: %s", letter, flag->name,
                   flag->harmless ? "can only be " : "does not apply",
                   flag->harmless ? flag->harmless : "", flag->reason);
}

static gw_status read_long(reader *r)
{
    const char *word = *r->words, *equals = strchr(word, '=');
    if (gw_schema_find_flag(&r->command->options, word))
        return gw_schema_read_flag(&r->command->options, r->values, &r->words, &r->given, &r->err);
    if (r->job && gw_schema_find_flag(&gw_settings_table, word))
        return gw_settings_read_flag(r->job, &r->words, &r->err);
    r->words++;
    for (const gw_foreign_flag *flag = r->command->foreign; flag && flag->name; flag++)
        if (spells(word, flag->name))
            return read_foreign(r, flag, equals ? equals + 1 : NULL);
    return gw_fail(&r->err, GW_ERR_INVALID, "unknown option '%.*s'", (int)strcspn(word, "="), word);
}

static gw_status set(reader *r, const char *name, const char *value)
{
    return gw_schema_set_typed(&r->command->options, r->values, name, value, &r->given, &r->err);
}

/* Reads the first letter of `*rest`, and the rest of the word too if that is its value. */
static gw_status read_letter(reader *r, const char **rest)
{
    const gw_schema *options = &r->command->options;
    char letter = *(*rest)++;
    const char *joined = **rest ? *rest : NULL;
    for (const gw_setting *row = options->rows; row < options->rows + options->count; row++) {
        if (row->flags != (uint32_t)letter)
            continue;
        if (row->type == GW_TYPE_BOOL)
            return set(r, row->name, "true");
        *rest = "";
        if (!joined && !*r->words)
            return gw_fail(&r->err, GW_ERR_INVALID, "-%c needs a value", letter);
        return set(r, row->name, joined ? joined : *r->words++);
    }
    for (const gw_foreign_flag *flag = r->command->foreign; flag && flag->name; flag++) {
        if (flag->letter != letter)
            continue;
        if (flag->treatment != GW_IGNORED)
            *rest = "";
        return read_foreign(r, flag, joined);
    }
    return gw_fail(&r->err, GW_ERR_INVALID, "unknown option '-%c'", letter);
}

static gw_status read_word(reader *r)
{
    const gw_perf_command *command = r->command;
    if (strncmp(*r->words, "--", 2) == 0)
        return read_long(r);
    const char *word = *r->words++;
    if (word[0] == '-' && word[1]) {
        for (word++; *word;)
            if (read_letter(r, &word))
                return r->err.status;
        return GW_OK;
    }
    if (!command->operand ||
        r->given &
            gw_schema_bit(&command->options, gw_schema_find(&command->options, command->operand)))
        return gw_fail(&r->err, GW_ERR_INVALID, "unexpected argument '%s'", word);
    return set(r, command->operand, word);
}

bool gw_perf_read_flags(const gw_perf_command *command, int argc, char **argv, void *values,
                        gw_settings *job, int *status)
{
    reader r = {.command = command, .values = values, .job = job, .words = argv + 1};
    gw_schema_defaults(&command->options, values);
    while (r.words < argv + argc) {
        if (strcmp(*r.words, "--help") == 0 || strcmp(*r.words, "-h") == 0) {
            print_help(command);
            *status = GW_EXIT_OK;
            return false;
        }
        if (read_word(&r)) {
            *status = gw_perf_failed(command, &r.err);
            return false;
        }
    }
    return true;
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

int gw_perf_failed(const gw_perf_command *command, const gw_error *err)
{
    bool usage = err->status == GW_ERR_INVALID;
    gw_print_line(stderr, "gradwire perf %s: %s%s", command->name, err->text,
                  usage ? "; see --help" : "");
    return usage ? GW_EXIT_USAGE : GW_EXIT_FAILED;
}
