#include "common/config/rules.h"

_Static_assert(GW_RULE_SETTING_END <= 64, "gw_rule_info has a bit for each");

const char *const gw_rule_names[GW_RULE_COUNT + 1] = {
#define GW_RULE(id, name, ...) #name,
#include "common/config/rules.def"
    "average", NULL};

#define SETTING(name) GW_RULE_SETTING_##name
#define TAKES(name) (UINT64_C(1) << GW_RULE_SETTING_##name)
enum { DENSE_ONLY, WITH_TABLES };

const gw_rule_info gw_rules[GW_RULE_COUNT] = {
#define GW_RULE(id, name, kinds, ...) {.tables = (kinds) == WITH_TABLES, __VA_ARGS__},
#include "common/config/rules.def"
};

/* The value of a BOOL or REAL setting, and 0 for none. */
static double value_of(const gw_options *options, gw_rule_setting setting)
{
    static const struct {
        gw_setting_type type;
        size_t offset;
    } fields[GW_RULE_SETTING_END] = {
#define GW_HYPER(name, type, ...)                                                                  \
    [SETTING(name)] = {GW_TYPE_##type, offsetof(gw_options, hyper.name)},
#define GW_FIXED(name, type, ...) [SETTING(name)] = {GW_TYPE_##type, offsetof(gw_options, name)},
#include "common/config/rules.def"
    };
    if (!setting)
        return 0;
    const void *field = (const char *)options + fields[setting].offset;
    return fields[setting].type == GW_TYPE_BOOL ? *(const bool *)field : *(const double *)field;
}

const gw_state_info *gw_state_in_use(const gw_options *options, gw_plane plane)
{
    if (plane < GW_PLANE_STATE0 || plane >= GW_PLANE_COUNT)
        return NULL;
    const gw_state_info *state = &gw_rules[options->rule].state[plane - GW_PLANE_STATE0];
    bool wanted = !state->only_with || value_of(options, state->only_with) != 0;
    return state->name && wanted ? state : NULL;
}

bool gw_state_alike(const gw_options *a, const gw_options *b)
{
    for (gw_plane plane = GW_PLANE_STATE0; plane < GW_PLANE_COUNT; plane++)
        if (gw_state_in_use(a, plane) != gw_state_in_use(b, plane))
            return false;
    return true;
}

float gw_state_start(const gw_options *options, gw_plane plane)
{
    const gw_state_info *state = gw_state_in_use(options, plane);
    return state ? (float)value_of(options, state->starts_at) : 0;
}
