/* Which of a tensor's settings apply under each optimizer and schedule, and their defaults there.
 */
#ifndef GW_COMMON_CONFIG_OPTIONS_SCOPE_H
#define GW_COMMON_CONFIG_OPTIONS_SCOPE_H

#include "common/config/rules.h"

/* The settings of rules.def, which not every rule takes. */
gw_row_set gw_options_of_some_rules(void);

/* The settings that a rule takes, under one schedule or another. */
gw_row_set gw_options_of_rule(uint32_t rule);

const gw_options *gw_options_defaults(uint32_t rule);

/* The row of gw_options_table for a setting of rules.def. */
const gw_setting *gw_option_of_rule_setting(gw_rule_setting setting);

/* Whether the row has any effect under the rule and the schedule of `options`. */
bool gw_option_applies(const gw_setting *row, const gw_options *options);

/* Refuses the first of the `named` rows that does not apply. */
gw_status gw_options_check_named(const gw_options *options, gw_row_set named, gw_error *err);

/* For the reference: "adam, adamw", "schedule=step" or "every rule". */
void gw_option_scope(const gw_setting *row, char *out, size_t size);

/* For the reference: " The default is 0.01 for adagrad.", or nothing if no rule has its own. */
void gw_option_defaults(const gw_setting *row, char *out, size_t size);

#endif
