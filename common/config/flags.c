#include "common/config/flags.h"

#include <getopt.h>
#include <limits.h>
#include <string.h>

#include "common/base/assert.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/schema_value.h"
#include "common/config/typed.h"

enum { MAX_FLAGS = 384 };

/* What getopt_long() returns for an operand, and for flags[0] if that is spelled out. */
enum { OPERAND = 1, FIRST_LONG = UCHAR_MAX + 1 };

/* One flag that the command knows. With neither a row nor `foreign`, it is --help. */
typedef struct flag {
    char spelling[GW_FLAG_BYTES];
    char letter;
    bool is_setting; /* `row` is one of gw_settings_table, and not of the command's options */
    const gw_setting *row;
    const gw_foreign_flag *foreign;
} flag;

typedef struct parser {
    const gw_command *command;
    gw_command_line *line;
    char **argv;
    gw_error *err;
    char typed[GW_FLAG_BYTES]; /* the current flag as the user spelled it, without a value */

    size_t count;
    flag flags[MAX_FLAGS];
    struct option longs[MAX_FLAGS + 1]; /* in the same order */
    char letters[2 * UCHAR_MAX];
} parser;

/* ---- The tables for getopt_long(). Of two flags with one name, the first counts. ---- */

static void add_flag(parser *p, const char *name, flag added)
{
    bool needs_value =
        added.row ? added.row->type != GW_TYPE_BOOL : added.foreign && added.foreign->harmless;
    GW_ASSERT(p->count < MAX_FLAGS);
    flag *f = &p->flags[p->count];
    *f = added;
    gw_flag_spell(name, f->spelling);
    p->longs[p->count] =
        (struct option){f->spelling + 2, needs_value ? required_argument : optional_argument, NULL,
                        FIRST_LONG + (int)p->count};
    p->count++;
    if (f->letter)
        gw_append(p->letters, sizeof p->letters, "%c%s", f->letter, needs_value ? ":" : "");
}

static void list_flags(parser *p)
{
    const gw_schema *options = &p->command->options;
    /* "+" stops at the first operand, "-" returns operands in order, and ":" prints no errors. */
    gw_append(p->letters, sizeof p->letters,
              "%s:", p->command->max_operands == GW_COMMAND_OPERANDS ? "+" : "-");
    add_flag(p, "help", (flag){.letter = 'h'});
    for (size_t i = 0; i < options->count; i++) {
        const gw_setting *row = &options->rows[i];
        add_flag(p, row->name, (flag){.row = row, .letter = (char)(row->flags & GW_OPTION_LETTER)});
    }
    for (size_t i = 0; p->line->settings && i < gw_settings_table.count; i++) {
        const gw_setting *row = &gw_settings_table.rows[i];
        add_flag(p, row->name, (flag){.row = row, .is_setting = true});
    }
    for (const gw_foreign_flag *f = p->command->foreign; f && f->name; f++)
        add_flag(p, f->name, (flag){.foreign = f, .letter = f->letter});
}

/* ---- One flag ---- */

/*
 * Whether words[0] is the value of the switch before it. A switch may stand alone, so that holds
 * only if the word is a truth value, or can only be a mistaken one: it is empty or a letter such as
 * y, or `--` comes right after it.
 */
static bool is_for_switch(const gw_setting *row, char **words)
{
    const char *word = words[0];
    if (*word != '-' && words[1] && strcmp(words[1], "--") == 0)
        return true;
    char trimmed[GW_SETTING_WORD];
    int length = (int)gw_trim(&word);
    snprintf(trimmed, sizeof trimmed, "%.*s", length, word);
    bool abbreviated = length == 1 && strchr("yYnNtTfF", *trimmed);
    return !length || abbreviated || gw_setting_read(row, trimmed, &(bool){false});
}

/* The value that a long flag of a row was given, or NULL if it lacks one. */
static const char *long_value(const parser *p, const flag *f, const char *value)
{
    char **rest = p->argv + optind;
    if (f->row->type != GW_TYPE_BOOL) {
        bool is_next_flag = value && value == rest[-1] && strncmp(value, "--", 2) == 0;
        return is_next_flag ? NULL : value;
    }
    if (value)
        return value;
    bool bare = !f->is_setting && f->row->flags & GW_OPTION_BARE;
    return !bare && *rest && is_for_switch(f->row, rest) ? p->argv[optind++] : "true";
}

static gw_status take_row(const parser *p, const flag *f, const char *value)
{
    gw_settings *settings = p->line->settings;
    char meant[GW_SETTING_TEXT];
    gw_row_set ignored = 0;
    if (f->is_setting && f->row->flags & GW_SECRET)
        return gw_fail(p->err, GW_ERR_INVALID, "other users can read a command line: set %s",
                       strcmp(f->row->name, "token") == 0
                           ? "GW_TOKEN, or use --token-file"
                           : "GW_ETCD_PASSWORD, or use --etcd-password-file");
    if (!value)
        return gw_fail(p->err, GW_ERR_INVALID, "%s needs a value", p->typed);
    if (gw_typed_read(f->row->type, p->typed, value, meant, sizeof meant, p->err))
        return p->err->status;
    if (f->is_setting)
        return gw_schema_set(&gw_settings_table, settings, f->row->name, meant, &settings->given,
                             p->err);
    return gw_schema_set(&p->command->options, p->line->options, f->row->name, meant, &ignored,
                         p->err);
}

static gw_status take_foreign(const gw_foreign_flag *f, const char *value, gw_error *err)
{
    char letter[8] = "";
    if (f->treatment == GW_IGNORED || (f->harmless && value && strcmp(value, f->harmless) == 0))
        return GW_OK;
    if (f->letter)
        snprintf(letter, sizeof letter, "-%c, ", f->letter);
    return gw_fail(err, GW_ERR_INVALID, "%s--%s %s%s: %s", letter, f->name,
                   f->harmless ? "can only be " : "does not apply", f->harmless ? f->harmless : "",
                   f->reason);
}

static gw_status take_flag(const parser *p, const flag *f, const char *value)
{
    if (f->row)
        return take_row(p, f, value);
    if (f->foreign)
        return take_foreign(f->foreign, value, p->err);
    p->line->help = true;
    return GW_OK;
}

/* The flag that `name` misspells or abbreviates, or NULL. Neither has its leading dashes. */
static const flag *nearest_flag(const parser *p, const char *name)
{
    const flag *nearest = NULL;
    size_t length = strlen(name), best = GW_MAX_TYPOS + 1;
    for (const flag *f = p->flags; length > GW_MAX_TYPOS && f < p->flags + p->count; f++) {
        const char *known = f->spelling + 2;
        size_t edits = gw_edit_distance(name, known);
        if (strncmp(name, known, length) == 0)
            edits = GW_MIN(edits, (size_t)GW_MAX_TYPOS);
        if (edits < best && !f->foreign) {
            best = edits;
            nearest = f;
        }
    }
    return nearest;
}

static gw_status refuse_unknown(const parser *p)
{
    char dashed[GW_FLAG_BYTES];
    gw_flag_spell(p->typed + strspn(p->typed, "-"), dashed);
    const flag *meant = strncmp(dashed, "--no-", 5) == 0 ? nearest_flag(p, dashed + 5) : NULL;
    bool turns_off = meant && meant->row && meant->row->type == GW_TYPE_BOOL;
    if (!turns_off)
        meant = nearest_flag(p, dashed + 2);
    if (!meant)
        return gw_fail(p->err, GW_ERR_INVALID, "unknown option '%s'", p->typed);
    return gw_fail(p->err, GW_ERR_INVALID, "unknown option '%s' (did you mean '%s%s'?)", p->typed,
                   meant->spelling, turns_off ? "=false" : "");
}

/* A word whose first letter is unknown is named whole, since "-servers" means "--servers". */
static gw_status take_letter(parser *p, char letter, const char *value)
{
    const flag *f = p->flags;
    while (f < p->flags + p->count && f->letter != letter)
        f++;
    bool is_known = f < p->flags + p->count;
    if (is_known || p->typed[1] != letter)
        snprintf(p->typed, sizeof p->typed, "-%c", letter);
    if (!is_known)
        return refuse_unknown(p);
    return take_flag(p, f, f->row && f->row->type == GW_TYPE_BOOL ? "true" : value);
}

static gw_status take_long(parser *p, int code, const char *value)
{
    const flag *f = code >= FIRST_LONG ? &p->flags[code - FIRST_LONG] : NULL;
    bool abbreviated = f && strlen(p->typed) != strlen(f->spelling);
    if (!f || abbreviated)
        return refuse_unknown(p);
    return take_flag(p, f, f->row ? long_value(p, f, value) : value);
}

/* ---- The whole line ---- */

/*
 * Notes the next word in `p->typed`. Returns whether it is a long flag, which it then respells with
 * dashes for getopt_long().
 */
static bool prepare_word(parser *p, char *word)
{
    if (!word)
        return false;
    size_t length = strcspn(word, "=");
    snprintf(p->typed, sizeof p->typed, "%.*s", (int)length, word);
    if (strncmp(word, "--", 2) != 0)
        return false;
    for (size_t i = 0; i < length; i++)
        if (word[i] == '_')
            word[i] = '-';
    return true;
}

/* `result` is what getopt_long() returned for a flag. */
static gw_status take_result(parser *p, int result, bool is_long)
{
    bool failed = result == '?' || result == ':';
    int code = failed ? optopt : result;
    const char *value = failed ? NULL : optarg;
    return is_long ? take_long(p, code, value) : take_letter(p, (char)code, value);
}

gw_status gw_flags_parse(const gw_command *command, int argc, char **argv, gw_command_line *line,
                         gw_error *err)
{
    parser p = {.command = command, .line = line, .argv = argv, .err = err};
    int count = 0; /* operands move down over the words that have been read */
    line->operands = argv + 1;
    line->help = false;
    gw_schema_defaults(&command->options, line->options);
    list_flags(&p);
    for (optind = 0;;) { /* 0 makes getopt_long() start afresh, at argv[1] */
        bool is_long = prepare_word(&p, argv[optind ? optind : 1]);
        int result = getopt_long(argc, argv, p.letters, p.longs, NULL);
        if (result == -1)
            break;
        if (result == OPERAND)
            line->operands[count++] = optarg;
        else if (take_result(&p, result, is_long))
            return err->status;
        if (line->help)
            return GW_OK;
    }
    while (optind < argc)
        line->operands[count++] = argv[optind++];
    line->operands[count] = NULL;
    if (command->max_operands != GW_COMMAND_OPERANDS && count > command->max_operands)
        return gw_fail(err, GW_ERR_INVALID, "unexpected argument '%s'",
                       line->operands[command->max_operands]);
    return GW_OK;
}
