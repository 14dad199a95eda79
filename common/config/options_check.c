/* Checks on a tensor's settings that go beyond the limits of a single value. */
#include "common/config/options_table.h"

#include <inttypes.h>

#include "common/config/conflicts.h"

gw_status gw_options_check(const gw_options *options, gw_error *err)
{
    const gw_hyper *hyper = &options->hyper;
    if (gw_schema_check(&gw_options_table, options, err))
        return err->status;
    if (hyper->nesterov && (hyper->momentum == 0 || hyper->dampening != 0))
        return gw_fail(err, GW_ERR_INVALID, "nesterov needs momentum above 0 and dampening=0");
    if (SCHEDULE(hyper->schedule) & DECAYING && hyper->steps <= hyper->warmup)
        return gw_fail(err, GW_ERR_INVALID,
                       "schedule=%s needs steps=N, its whole length, above warmup=%" PRIu64,
                       gw_schedule_names[hyper->schedule], hyper->warmup);
    if (hyper->schedule == GW_SCHEDULE_STEP && !hyper->step_size)
        return gw_fail(err, GW_ERR_INVALID, "schedule=step needs step_size=N, at least 1");
    return gw_conflicts_check(gw_features_of_options(options), GW_CHECK_OPTIONS, err);
}

gw_status gw_options_check_state(const gw_options *declared, const gw_options *changed,
                                 gw_error *err)
{
    for (gw_plane plane = GW_PLANE_STATE0; plane < GW_PLANE_COUNT; plane++) {
        const gw_state_info *state = gw_state_in_use(changed, plane);
        if (state && !gw_state_in_use(declared, plane))
            return gw_fail(err, GW_ERR_INVALID, "it has no %s; declare it with %s above 0",
                           state->name, gw_option_of_rule_setting(state->only_with)->name);
    }
    return GW_OK;
}

static gw_status refuse_for_tables(uint32_t rule, gw_error *err)
{
    const char *names[GW_RULE_COUNT + 1] = {0};
    char choices[256];
    for (uint32_t other = 0, count = 0; other < GW_RULE_COUNT; other++)
        if (gw_rules[other].tables)
            names[count++] = gw_rule_names[other];
    gw_setting_accepts(&(gw_setting){.type = GW_TYPE_CHOICE, .choices = names}, choices,
                       sizeof choices);
    return gw_fail(err, GW_ERR_INVALID, "a table cannot have rule=%s; take %s", gw_rule_names[rule],
                   choices);
}

gw_status gw_options_check_kind(const gw_options *options, bool sparse, gw_error *err)
{
    if (sparse && !gw_rules[options->rule].tables)
        return refuse_for_tables(options->rule, err);
    gw_row_set wrong =
        gw_options_chosen(options) & gw_schema_flagged(&gw_options_table, sparse ? DENSE : TABLES);
    char list[GW_OPTIONS_TEXT];
    if (!wrong)
        return GW_OK;
    gw_options_list(options, wrong, list, sizeof list);
    return gw_fail(err, GW_ERR_INVALID, "%s is for %s", list,
                   sparse ? "dense tensors, not for tables" : "tables, not for dense tensors");
}
