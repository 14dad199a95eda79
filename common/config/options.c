/* Reading, comparing and writing a tensor's settings. */
#include "common/config/options.h"

#include "common/config/options_table.h"

gw_status gw_options_read(const char *text, gw_rule rule, gw_options *options, gw_row_set *named,
                          gw_error *err)
{
    gw_options given = *gw_options_defaults(rule);
    *named = 0;
    if (gw_schema_parse_typed(&gw_options_table, &given, text, named, err))
        return err->status;
    *options = *gw_options_defaults(given.rule);
    gw_options_copy(options, &given, *named);
    if (gw_options_check_named(options, *named, err))
        return err->status;
    return gw_options_check(options, err);
}

gw_status gw_options_parse(const char *text, gw_options *options, gw_error *err)
{
    gw_row_set named;
    return gw_options_read(text, GW_RULE_SGD, options, &named, err);
}

gw_status gw_options_change(const char *text, gw_options *options, gw_row_set *named, gw_error *err)
{
    gw_options changed = *options;
    gw_row_set given = 0;
    if (gw_schema_parse_typed(&gw_options_table, &changed, text, &given, err))
        return err->status;
    gw_row_set fixed = gw_options_diff(options, &changed) & ~gw_options_tunable();
    if (fixed)
        return gw_fail(err, GW_ERR_INVALID, "%s is fixed when the tensor is declared",
                       gw_options_table.rows[__builtin_ctzll((uint64_t)fixed)].name);
    if (gw_options_check_named(&changed, given, err) || gw_options_check(&changed, err))
        return err->status;
    *options = changed;
    *named |= given & gw_options_tunable();
    return GW_OK;
}

uint64_t gw_default_seed(const char *name)
{
    uint32_t crc = UINT32_MAX;
    for (; *name; name++) {
        crc ^= (uint8_t)*name;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

gw_row_set gw_options_tunable(void)
{
    return (((gw_row_set)1 << gw_options_table.count) - 1) &
           ~gw_schema_flagged(&gw_options_table, FIXED);
}

gw_row_set gw_options_procedural(void)
{
    return gw_schema_flagged(&gw_options_table, PROCEDURAL);
}

gw_row_set gw_options_chosen(const gw_options *options)
{
    return gw_options_diff(options, gw_options_defaults(options->rule)) | 1;
}

gw_row_set gw_options_diff(const gw_options *a, const gw_options *b)
{
    return gw_schema_diff(&gw_options_table, a, b);
}

void gw_options_copy(gw_options *to, const gw_options *from, gw_row_set which)
{
    gw_schema_copy(&gw_options_table, to, from, which);
}

void gw_options_list(const gw_options *options, gw_row_set which, char *out, size_t size)
{
    gw_schema_format(&gw_options_table, options, which, out, size);
}

void gw_options_format(const gw_options *options, char out[GW_OPTIONS_TEXT])
{
    gw_row_set which = 0;
    for (size_t i = 0; i < gw_options_table.count; i++)
        which |= (gw_row_set)gw_option_applies(&gw_options_table.rows[i], options) << i;
    which &= gw_options_chosen(options) | ~gw_schema_flagged(&gw_options_table, RARE);
    gw_options_list(options, which, out, GW_OPTIONS_TEXT);
}
