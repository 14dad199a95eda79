/* One setting's value, to and from text. */
#include "common/config/schema_value.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/text.h"

typedef struct unit {
    const char *suffix;
    uint64_t factor;
} unit;

/* Printing takes the first unit that divides the value, so the units after "" are only read. */
static const unit size_units[] = {{"TiB", 1ULL << 40},
                                  {"GiB", 1 << 30},
                                  {"MiB", 1 << 20},
                                  {"KiB", 1 << 10},
                                  {"", 1},
                                  {"T", 1ULL << 40},
                                  {"G", 1 << 30},
                                  {"M", 1 << 20},
                                  {"K", 1 << 10},
                                  {"B", 1},
                                  {"TB", 1000000000000},
                                  {"GB", 1000000000},
                                  {"MB", 1000000},
                                  {"KB", 1000},
                                  {"Ti", 1ULL << 40},
                                  {"Gi", 1 << 30},
                                  {"Mi", 1 << 20},
                                  {"Ki", 1 << 10},
                                  {NULL, 0}};
static const unit time_units[] = {{"h", 3600 * GW_SECOND},
                                  {"min", 60 * GW_SECOND},
                                  {"s", GW_SECOND},
                                  {"ms", GW_MS},
                                  {"us", 1000},
                                  {"ns", 1},
                                  {"m", 60 * GW_SECOND},
                                  {"d", 86400 * GW_SECOND},
                                  {"", GW_SECOND},
                                  {NULL, 0}};
static const unit no_units[] = {{"", 1}, {NULL, 0}};

static const unit *units_of(const gw_setting *row)
{
    return row->type == GW_TYPE_SIZE       ? size_units
           : row->type == GW_TYPE_DURATION ? time_units
                                           : no_units;
}

static double limit_scale(const gw_setting *row)
{
    return row->type == GW_TYPE_DURATION ? (double)GW_SECOND : 1;
}

/* The decimal point is "." whatever locale the user's program has chosen. */
static locale_t c_locale;

static void make_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static locale_t enter_c_locale(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_c_locale);
    return uselocale(c_locale);
}

static bool read_real(const char **text, double *value)
{
    char *end;
    locale_t before = enter_c_locale();
    *value = strtod(*text, &end) + 0.0; /* turns -0 into 0 */
    uselocale(before);
    bool found = end != *text && isfinite(*value);
    *text = end + strspn(end, " ");
    return found;
}

static void append_real(char *out, size_t size, double value)
{
    char text[32];
    locale_t before = enter_c_locale();
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    uselocale(before);
    gw_append(out, size, "%s", text);
}

/* A number and its unit, which may be the empty one. */
static const unit *read_term(const unit *units, const char **text, double *number)
{
    if (!read_real(text, number) || *number < 0)
        return NULL;
    size_t length = strcspn(*text, " .0123456789");
    for (const unit *u = units; u->suffix; u++) {
        if (length != strlen(u->suffix) || strncasecmp(*text, u->suffix, length) != 0)
            continue;
        *text += length;
        *number *= (double)u->factor;
        return u;
    }
    return NULL;
}

/* A duration may have several terms, such as 1h30m. Then each has a unit, below the one before. */
static bool read_whole(const gw_setting *row, const char *text, uint64_t *value)
{
    double total;
    const unit *last = read_term(units_of(row), &text, &total);
    while (last && *last->suffix && *text && row->type == GW_TYPE_DURATION) {
        double more;
        const unit *next = read_term(time_units, &text, &more);
        last = next && *next->suffix && next->factor < last->factor ? next : NULL;
        total += more;
    }
    if (!last || *text || total > 0x1p62 || (units_of(row) == no_units && total != floor(total)))
        return false;
    *value = (uint64_t)llround(total);
    return true;
}

static bool read_bound(const gw_setting *row, const char *text, uint64_t *field)
{
    *field = UINT64_MAX;
    bool found = strcasecmp(text, "none") == 0 || read_whole(row, text, field);
    ++*field;
    return found;
}

static void append_whole(const gw_setting *row, char *out, size_t size, uint64_t value)
{
    const unit *u = units_of(row);
    while (value % u->factor)
        u++;
    gw_append(out, size, "%" PRIu64 "%s", value / u->factor, value ? u->suffix : "");
}

/* "0.9,0.999", also in brackets as Python prints it. */
static bool read_pair(const char *text, double pair[2])
{
    const char *closing = *text == '(' ? ")" : *text == '[' ? "]" : "";
    text += strlen(closing);
    return read_real(&text, &pair[0]) && *text++ == ',' && read_real(&text, &pair[1]) &&
           strcmp(text, closing) == 0;
}

static bool read_choice(const char *const *choices, const char *text, uint32_t *index)
{
    for (uint32_t i = 0; choices[i]; i++) {
        if (strcasecmp(text, choices[i]) == 0) {
            *index = i;
            return true;
        }
    }
    return false;
}

static bool read_bool(const char *text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    uint32_t index = 0;
    bool found = read_choice(words, text, &index);
    *value = index % 2;
    return found;
}

static bool within(const gw_setting *row, double value)
{
    return value >= row->min * limit_scale(row) && value <= row->max * limit_scale(row);
}

static bool below_max(const gw_setting *row, double value)
{
    return value >= row->min && value < row->max;
}

static bool is_word(const char *text)
{
    return memchr(text, '\0', GW_SETTING_WORD) &&
           !text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-")];
}

bool gw_setting_valid(const gw_setting *row, const void *field)
{
    const double *real = field;
    uint32_t choices = 0;
    switch (row->type) {
    case GW_TYPE_BOOL:
    case GW_TYPE_TEXT:
    case GW_TYPE_PATH:
    case GW_TYPE_ADDRESS:
        return true;
    case GW_TYPE_WORD:
        return is_word(field);
    case GW_TYPE_CHOICE:
        while (row->choices[choices])
            choices++;
        return *(const uint32_t *)field < choices;
    case GW_TYPE_BOUND:
        return !*(const uint64_t *)field ||
               within(row, (double)gw_bound_value(*(const uint64_t *)field));
    case GW_TYPE_REAL:
        return within(row, *real);
    case GW_TYPE_PAIR:
        return below_max(row, real[0]) && below_max(row, real[1]);
    default:
        return within(row, (double)*(const uint64_t *)field);
    }
}

/* 1_000, as in Python: an underscore between two digits means nothing. */
static const char *ungrouped(const char *text, char out[GW_SETTING_TEXT])
{
    size_t used = 0;
    for (const char *at = text; *at; at++) {
        if (used + 1 == GW_SETTING_TEXT)
            return text;
        if (*at != '_' || at == text || !isdigit((unsigned char)at[-1]) ||
            !isdigit((unsigned char)at[1]))
            out[used++] = *at;
    }
    out[used] = '\0';
    return out;
}

bool gw_setting_read(const gw_setting *row, const char *text, void *field)
{
    char number[GW_SETTING_TEXT];
    if (row->type != GW_TYPE_WORD && !gw_type_is_text(row->type))
        text = ungrouped(text, number);
    switch (row->type) {
    case GW_TYPE_BOOL:
        return read_bool(text, field);
    case GW_TYPE_CHOICE:
        return read_choice(row->choices, text, field);
    case GW_TYPE_BOUND:
        return read_bound(row, text, field);
    case GW_TYPE_REAL:
        return read_real(&text, field) && !*text;
    case GW_TYPE_PAIR:
        return read_pair(text, field);
    case GW_TYPE_WORD:
    case GW_TYPE_TEXT:
    case GW_TYPE_PATH:
    case GW_TYPE_ADDRESS:
        memset(field, 0, gw_setting_size(row));
        return (size_t)snprintf(field, gw_setting_size(row), "%s", text) < gw_setting_size(row);
    default:
        return read_whole(row, text, field);
    }
}

size_t gw_setting_size(const gw_setting *row)
{
    switch (row->type) {
    case GW_TYPE_BOOL:
        return sizeof(bool);
    case GW_TYPE_CHOICE:
        return sizeof(uint32_t);
    case GW_TYPE_PAIR:
        return 2 * sizeof(double);
    case GW_TYPE_WORD:
        return GW_SETTING_WORD;
    case GW_TYPE_TEXT:
    case GW_TYPE_PATH:
    case GW_TYPE_ADDRESS:
        return GW_SETTING_TEXT;
    default:
        return sizeof(uint64_t);
    }
}

void gw_setting_format(const gw_setting *row, const void *values, char out[GW_SETTING_TEXT])
{
    const void *field = (const char *)values + row->offset;
    const double *real = field;
    *out = '\0';
    switch (row->type) {
    case GW_TYPE_BOOL:
        gw_append(out, GW_SETTING_TEXT, "%s", *(const bool *)field ? "true" : "false");
        break;
    case GW_TYPE_CHOICE:
        gw_append(out, GW_SETTING_TEXT, "%s",
                  gw_setting_valid(row, field) ? row->choices[*(const uint32_t *)field] : "?");
        break;
    case GW_TYPE_BOUND:
        if (*(const uint64_t *)field)
            append_whole(row, out, GW_SETTING_TEXT, gw_bound_value(*(const uint64_t *)field));
        else
            gw_append(out, GW_SETTING_TEXT, "none");
        break;
    case GW_TYPE_PAIR:
        append_real(out, GW_SETTING_TEXT, *real++);
        gw_append(out, GW_SETTING_TEXT, ",");
        /* fall through */
    case GW_TYPE_REAL:
        append_real(out, GW_SETTING_TEXT, *real);
        break;
    case GW_TYPE_WORD:
    case GW_TYPE_TEXT:
    case GW_TYPE_PATH:
    case GW_TYPE_ADDRESS:
        gw_append(out, GW_SETTING_TEXT, "%.*s", (int)gw_setting_size(row), (const char *)field);
        break;
    default:
        append_whole(row, out, GW_SETTING_TEXT, *(const uint64_t *)field);
    }
}

static void append_range(const gw_setting *row, const char *kind, char *out, size_t size)
{
    gw_append(out, size, "%s from ", kind);
    append_whole(row, out, size, (uint64_t)llround(row->min * limit_scale(row)));
    gw_append(out, size, " to ");
    append_whole(row, out, size, (uint64_t)llround(row->max * limit_scale(row)));
}

void gw_setting_accepts(const gw_setting *row, char *out, size_t size)
{
    *out = '\0';
    switch (row->type) {
    case GW_TYPE_BOOL:
        gw_append(out, size, "true or false");
        break;
    case GW_TYPE_CHOICE:
        for (const char *const *c = row->choices; *c; c++)
            gw_append(out, size, "%s%s", c == row->choices ? "" : c[1] ? ", " : " or ", *c);
        break;
    case GW_TYPE_COUNT:
        append_range(row, "a whole number", out, size);
        break;
    case GW_TYPE_BOUND:
        append_range(row, "none, or a whole number", out, size);
        break;
    case GW_TYPE_SIZE:
        append_range(row, "a size", out, size);
        break;
    case GW_TYPE_DURATION:
        append_range(row, "a duration", out, size);
        break;
    case GW_TYPE_REAL:
        gw_append(out, size, "a number from %g to %g", row->min, row->max);
        break;
    case GW_TYPE_PAIR:
        gw_append(out, size, "two numbers a,b, each at least %g and below %g", row->min, row->max);
        break;
    case GW_TYPE_WORD:
        gw_append(out, size, "up to %d letters, digits, dots, dashes and underscores",
                  GW_SETTING_WORD - 1);
        break;
    case GW_TYPE_TEXT:
    case GW_TYPE_PATH:
    case GW_TYPE_ADDRESS:
        gw_append(out, size, "text of at most %d bytes", GW_SETTING_TEXT - 1);
    }
}
