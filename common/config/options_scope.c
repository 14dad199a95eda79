#include "common/config/options_scope.h"

#include <pthread.h>

#include "common/base/assert.h"
#include "common/base/text.h"
#include "common/config/options_table.h"

typedef struct rule_rows {
    gw_row_set taken;
    gw_row_set own_defaults;
    gw_options defaults;
} rule_rows;

static rule_rows by_rule[GW_RULE_COUNT];

const gw_setting *gw_option_of_rule_setting(gw_rule_setting setting)
{
    return &gw_options_table
                .rows[__builtin_ctzll((uint64_t)gw_options_of_some_rules()) + setting - 1];
}

static void read_rules(void)
{
    for (uint32_t rule = 0; rule < GW_RULE_COUNT; rule++) {
        rule_rows *its = &by_rule[rule];
        uint32_t excluded = SOME_RULES | (rule == GW_RULE_AVERAGE ? OPTIMIZERS : 0);
        its->taken = ~gw_schema_flagged(&gw_options_table, excluded);
        for (gw_rule_setting setting = 1; setting < GW_RULE_SETTING_END; setting++)
            if (gw_rule_takes(rule, setting))
                its->taken |= gw_schema_bit(&gw_options_table, gw_option_of_rule_setting(setting));

        gw_error err = {0};
        gw_schema_defaults(&gw_options_table, &its->defaults);
        its->defaults.rule = rule;
        gw_schema_parse(&gw_options_table, &its->defaults, gw_rules[rule].defaults,
                        &its->own_defaults, &err);
        GW_ASSERT(!err.status && !(its->own_defaults & ~its->taken));
    }
}

static const rule_rows *rows_for(uint32_t rule)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_rules);
    GW_ASSERT(rule < GW_RULE_COUNT);
    return &by_rule[rule];
}

gw_row_set gw_options_of_some_rules(void)
{
    return gw_schema_flagged(&gw_options_table, SOME_RULES);
}

gw_row_set gw_options_of_rule(uint32_t rule)
{
    return rows_for(rule)->taken;
}

const gw_options *gw_options_defaults(uint32_t rule)
{
    return &rows_for(rule)->defaults;
}

static bool takes(uint32_t rule, const gw_setting *row)
{
    return gw_options_of_rule(rule) & gw_schema_bit(&gw_options_table, row);
}

bool gw_option_applies(const gw_setting *row, const gw_options *options)
{
    return takes(options->rule, row) &&
           (!(row->flags & SOME_SCHEDULES) || row->flags & SCHEDULE(options->hyper.schedule));
}

/* ---- The reference ---- */

static void rule_scope(const gw_setting *row, char *out, size_t size)
{
    bool by_schedule = row->flags & SOME_SCHEDULES;
    const char *const *names = by_schedule ? gw_schedule_names : gw_rule_names;
    const char *before = by_schedule ? "schedule=" : "rule=";
    *out = '\0';
    if (!(row->flags & (OPTIMIZERS | SOME_RULES))) {
        gw_append(out, size, "every rule");
        return;
    }
    for (unsigned i = 0; names[i]; i++) {
        if (by_schedule ? row->flags & SCHEDULE(i) : takes(i, row)) {
            gw_append(out, size, "%s%s", before, names[i]);
            before = ", ";
        }
    }
}

void gw_option_scope(const gw_setting *row, char *out, size_t size)
{
    rule_scope(row, out, size);
    if (row->flags & (TABLES | DENSE))
        gw_append(out, size, row->flags & TABLES ? "; tables" : "; not tables");
}

void gw_option_defaults(const gw_setting *row, char *out, size_t size)
{
    *out = '\0';
    for (uint32_t rule = 0; rule < GW_RULE_COUNT; rule++) {
        if (!(rows_for(rule)->own_defaults & gw_schema_bit(&gw_options_table, row)))
            continue;
        char value[GW_SETTING_TEXT];
        gw_setting_format(row, gw_options_defaults(rule), value);
        gw_append(out, size, "%s%s for %s", *out ? ", " : " The default is ", value,
                  gw_rule_names[rule]);
    }
    if (*out)
        gw_append(out, size, ".");
}

/* ---- Refusing a setting that would do nothing ---- */

gw_status gw_options_check_named(const gw_options *options, gw_row_set named, gw_error *err)
{
    for (size_t i = 0; i < gw_options_table.count; i++) {
        const gw_setting *row = &gw_options_table.rows[i];
        if (!(named >> i & 1) || gw_option_applies(row, options))
            continue;
        char scope[128];
        rule_scope(row, scope, sizeof scope);
        if (takes(options->rule, row))
            return gw_fail(err, GW_ERR_INVALID, "%s does nothing under schedule=%s: it is for %s",
                           row->name, gw_schedule_names[options->hyper.schedule], scope);
        return gw_fail(err, GW_ERR_INVALID, "%s does nothing under rule=%s: it is for %s",
                       row->name, gw_rule_names[options->rule], scope);
    }
    return GW_OK;
}
