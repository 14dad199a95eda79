/* The table behind gw_options; common/config/spec.h has the functions that most code needs. */
#ifndef GW_COMMON_CONFIG_OPTIONS_H
#define GW_COMMON_CONFIG_OPTIONS_H

#include "common/base/codec.h"
#include "common/config/schema.h"
#include "common/config/spec.h"

enum { GW_MAX_OPTIONS = 64 }; /* rows; the wire has a bit for each */

extern const gw_schema gw_options_table;
extern const char *const gw_mode_names[];

/* The settings that gw_set() may change. */
gw_row_set gw_options_tunable(void);

/* The fixed settings that say how a step is gathered, and not what is stored. */
gw_row_set gw_options_procedural(void);

/* The settings of rules.def, which not every rule takes. */
gw_row_set gw_options_of_some_rules(void);

/* The settings that a rule takes, under one schedule or another. */
gw_row_set gw_options_of_rule(uint32_t rule);

const gw_options *gw_options_defaults(uint32_t rule);

/* The settings that differ from the defaults of the rule, and the rule itself. */
gw_row_set gw_options_chosen(const gw_options *options);

/* As gw_options_parse() with `rule` as the default, and says which settings the text named. */
gw_status gw_options_read(const char *text, gw_rule rule, gw_options *options, gw_row_set *named,
                          gw_error *err);

/* The seed of a new table that is declared with none: the CRC-32 of its name. */
uint64_t gw_default_seed(const char *name);

/* For the reference: "adam, adamw", "schedule=step" or "every rule". */
void gw_option_scope(const gw_setting *row, char *out, size_t size);

/* For the reference: " The default is 0.01 for adagrad.", or nothing if no rule has its own. */
void gw_option_defaults(const gw_setting *row, char *out, size_t size);

/* options_codec.c. What is read has valid bools and a known rule, and is otherwise unchecked. */
void gw_code_hyper(gw_codec *codec, gw_hyper *hyper);
void gw_code_options(gw_codec *codec, gw_options *options);

#endif
