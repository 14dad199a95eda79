/* What rules.def says about each rule, for code that works with any of them. */
#ifndef GW_COMMON_CONFIG_RULES_H
#define GW_COMMON_CONFIG_RULES_H

#include "common/config/spec.h"

/* The settings of rules.def, numbered from 1. */
typedef enum {
    GW_RULE_SETTING_NONE,
#define GW_HYPER(name, ...) GW_RULE_SETTING_##name,
#define GW_FIXED GW_HYPER
#include "common/config/rules.def"
    GW_RULE_SETTING_END
} gw_rule_setting;

/* One fp32 array of an optimizer's state. */
typedef struct gw_state_info {
    const char *name;          /* PyTorch's; NULL past the last array */
    gw_rule_setting only_with; /* if set, the array exists only while that setting is not 0 */
    gw_rule_setting starts_at; /* the setting that gives its first value; without one, that is 0 */
} gw_state_info;

typedef struct gw_rule_info {
    uint64_t settings;    /* bit 1 << gw_rule_setting for each that it takes */
    const char *defaults; /* as text, where they differ from the settings' own; may be NULL */
    gw_state_info state[GW_STATE_PLANES]; /* from GW_PLANE_STATE0 on */
    bool first_update_sets_state;         /* the first update ignores the old state */
    bool tables;                          /* a table may have this rule */
} gw_rule_info;

extern const gw_rule_info gw_rules[GW_RULE_COUNT];
extern const char *const gw_rule_names[GW_RULE_COUNT + 1]; /* ends with NULL */

static inline bool gw_rule_takes(uint32_t rule, gw_rule_setting setting)
{
    return gw_rules[rule].settings >> setting & 1;
}

/* The description of a plane, if it is state that the rule uses under these settings; or NULL. */
const gw_state_info *gw_state_in_use(const gw_options *options, gw_plane plane);

/* Whether tensors with these two sets of options have the same arrays of state. */
bool gw_state_alike(const gw_options *a, const gw_options *b);

/* What a plane of state is filled with at first. */
float gw_state_start(const gw_options *options, gw_plane plane);

#endif
