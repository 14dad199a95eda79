#include "common/config/schema.h"

#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/schema_value.h"
#include "common/config/typed.h"

static const char spaces[] = " \t\r\n";
enum { MAX_NAME = 64, MAX_VALUE = 2 * GW_SETTING_TEXT /* with the white space around it */ };

void gw_schema_defaults(const gw_schema *schema, void *values)
{
    for (const gw_setting *row = schema->rows; row < schema->rows + schema->count; row++) {
        memset((char *)values + row->offset, 0, gw_setting_size(row));
        if (row->fallback)
            gw_setting_read(row, row->fallback, (char *)values + row->offset);
    }
}

const gw_setting *gw_schema_find(const gw_schema *schema, const char *name)
{
    for (size_t i = 0; i < schema->count; i++)
        if (strcmp(schema->rows[i].name, name) == 0)
            return &schema->rows[i];
    return NULL;
}

gw_row_set gw_schema_flagged(const gw_schema *schema, uint32_t flags)
{
    gw_row_set which = 0;
    for (size_t i = 0; i < schema->count; i++)
        which |= (gw_row_set)((schema->rows[i].flags & flags) != 0) << i;
    return which;
}

static gw_status unknown(const gw_schema *schema, const char *name, gw_error *err)
{
    const char *nearest = NULL;
    size_t best = GW_MAX_TYPOS + 1;
    for (size_t i = 0; i < schema->count; i++) {
        size_t edits = gw_edit_distance(name, schema->rows[i].name);
        if (edits < best) {
            best = edits;
            nearest = schema->rows[i].name;
        }
    }
    gw_error_set(err, GW_ERR_INVALID, "unknown setting '%.64s'", name);
    if (nearest)
        gw_append(err->text, sizeof err->text, " (did you mean '%s'?)", nearest);
    for (size_t i = 0; i < schema->count; i++)
        gw_append(err->text, sizeof err->text, "%s%s", i ? ", " : "; the settings are ",
                  schema->rows[i].name);
    return GW_ERR_INVALID;
}

static gw_status invalid(const gw_setting *row, const char *value, gw_error *err)
{
    char accepts[256];
    gw_setting_accepts(row, accepts, sizeof accepts);
    if (gw_type_is_text(row->type)) /* it may be a secret */
        return gw_fail(err, GW_ERR_INVALID, "%s is too long: it takes %s", row->name, accepts);
    return gw_fail(err, GW_ERR_INVALID, "%s=%.100s is not valid: %s takes %s%s", row->name, value,
                   row->name, accepts,
                   strchr(value, '=')              ? "; separate settings with spaces"
                   : row->type == GW_TYPE_SIZE     ? ", in KiB, MiB, GiB or bytes"
                   : row->type == GW_TYPE_DURATION ? ", in ms, s, min or h"
                                                   : "");
}

gw_status gw_schema_set(const gw_schema *schema, void *values, const char *name, const char *value,
                        gw_row_set *named, gw_error *err)
{
    const gw_setting *row = gw_schema_find(schema, name);
    if (!row)
        return unknown(schema, name, err);
    alignas(double) char field[GW_SETTING_TEXT];
    if (!gw_setting_read(row, value, field) || !gw_setting_valid(row, field))
        return invalid(row, value, err);
    memcpy((char *)values + row->offset, field, gw_setting_size(row));
    *named |= gw_schema_bit(schema, row);
    return GW_OK;
}

gw_status gw_schema_set_typed(const gw_schema *schema, void *values, const char *name,
                              const char *value, gw_row_set *named, gw_error *err)
{
    const gw_setting *row = gw_schema_find(schema, name);
    char meant[GW_SETTING_TEXT];
    if (!row)
        return unknown(schema, name, err);
    if (gw_typed_read(row->type, name, value, meant, sizeof meant, err))
        return err->status;
    return gw_schema_set(schema, values, name, meant, named, err);
}

/*
 * take_quoted() and take_value() copy out one value, cut to MAX_VALUE. They return what follows it,
 * or NULL if its quote or bracket is not closed.
 */
static const char *take_quoted(const char *text, char value[MAX_VALUE + 1])
{
    char quote = *text++;
    size_t length = 0;
    for (; *text && (*text != quote || text[1] == quote); text += *text == quote ? 2 : 1)
        if (length < MAX_VALUE)
            value[length++] = *text;
    value[length] = '\0';
    return *text ? text + 1 : NULL;
}

static const char *take_value(const char *text, char value[MAX_VALUE + 1])
{
    if (*text == '\'' || *text == '"')
        return take_quoted(text, value);
    const char *rest = text + strcspn(text, spaces);
    if (*text == '(' || *text == '[') {
        const char *closing = strchr(text, *text == '(' ? ')' : ']');
        if (!closing)
            return NULL;
        rest = closing < rest ? rest : closing + 1;
    }
    snprintf(value, MAX_VALUE + 1, "%.*s", (int)GW_MIN(rest - text, (ptrdiff_t)MAX_VALUE), text);
    return rest;
}

static gw_status parse(const gw_schema *schema, void *values, const char *text, bool exact,
                       gw_row_set *named, gw_error *err)
{
    gw_row_set seen = 0;
    while (text && *(text += strspn(text, spaces))) {
        char name[MAX_NAME + 1] = "", value[MAX_VALUE + 1];
        size_t length = strcspn(text, " \t\r\n=");
        memcpy(name, text, GW_MIN(length, (size_t)MAX_NAME));
        if (text[length] != '=')
            return gw_fail(err, GW_ERR_INVALID,
                           "'%s' has no value: write settings as name=value, with spaces only "
                           "between one setting and the next",
                           name);
        text = take_value(text + length + 1, value);
        if (!text)
            return gw_fail(err, GW_ERR_INVALID,
                           "the value of %s lacks its closing quote or bracket", name);
        if (strlen(value) == MAX_VALUE)
            return gw_fail(err, GW_ERR_INVALID, "%s is too long: it takes at most %d bytes", name,
                           GW_SETTING_TEXT - 1);
        gw_row_set bit = 0;
        if ((exact ? gw_schema_set : gw_schema_set_typed)(schema, values, name, value, &bit, err))
            return err->status;
        if (seen & bit)
            return gw_fail(err, GW_ERR_INVALID, "%s is given twice: keep one", name);
        seen |= bit;
    }
    *named |= seen;
    return GW_OK;
}

gw_status gw_schema_parse_typed(const gw_schema *schema, void *values, const char *text,
                                gw_row_set *named, gw_error *err)
{
    return parse(schema, values, text, false, named, err);
}

gw_status gw_schema_parse(const gw_schema *schema, void *values, const char *text,
                          gw_row_set *named, gw_error *err)
{
    return parse(schema, values, text, true, named, err);
}

gw_status gw_schema_check(const gw_schema *schema, const void *values, gw_error *err)
{
    for (const gw_setting *row = schema->rows; row < schema->rows + schema->count; row++) {
        if (gw_setting_valid(row, (const char *)values + row->offset))
            continue;
        char value[GW_SETTING_TEXT];
        gw_setting_format(row, values, value);
        return invalid(row, value, err);
    }
    return GW_OK;
}

static void append_quoted(char *out, size_t size, const char *value)
{
    gw_append(out, size, "\"");
    for (const char *quote; (quote = strchr(value, '"')); value = quote + 1)
        gw_append(out, size, "%.*s\"\"", (int)(quote - value), value);
    gw_append(out, size, "%s\"", value);
}

void gw_schema_format(const gw_schema *schema, const void *values, gw_row_set which, char *out,
                      size_t size)
{
    *out = '\0';
    for (size_t i = 0; i < schema->count; i++) {
        if (!(which >> i & 1))
            continue;
        char value[GW_SETTING_TEXT];
        gw_setting_format(&schema->rows[i], values, value);
        gw_append(out, size, "%s%s=", *out ? " " : "", schema->rows[i].name);
        if (gw_type_is_text(schema->rows[i].type))
            append_quoted(out, size, value);
        else
            gw_append(out, size, "%s", value);
    }
}

gw_row_set gw_schema_diff(const gw_schema *schema, const void *a, const void *b)
{
    gw_row_set which = 0;
    for (size_t i = 0; i < schema->count; i++) {
        size_t at = schema->rows[i].offset;
        if (memcmp((const char *)a + at, (const char *)b + at, gw_setting_size(&schema->rows[i])) !=
            0)
            which |= (gw_row_set)1 << i;
    }
    return which;
}

void gw_schema_copy(const gw_schema *schema, void *to, const void *from, gw_row_set which)
{
    for (size_t i = 0; i < schema->count && which >> i; i++) {
        size_t at = schema->rows[i].offset;
        if (which >> i & 1)
            memcpy((char *)to + at, (const char *)from + at, gw_setting_size(&schema->rows[i]));
    }
}
