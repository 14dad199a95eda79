/* A tensor's settings (gw_options, in spec.h): reading, checking, comparing and writing them. */
#ifndef GW_COMMON_CONFIG_OPTIONS_H
#define GW_COMMON_CONFIG_OPTIONS_H

#include "common/base/codec.h"
#include "common/config/options_scope.h"
#include "common/config/schema.h"
#include "common/config/spec.h"

enum { GW_MAX_OPTIONS = 64 }; /* rows; the wire has a bit for each */

extern const gw_schema gw_options_table;
extern const char *const gw_mode_names[];

/* The settings that gw_set() may change. */
gw_row_set gw_options_tunable(void);

/* The fixed settings that say how a step is gathered or sent, and do not affect what is stored. */
gw_row_set gw_options_procedural(void);

/* The settings that differ from the defaults of the rule, and the rule itself. */
gw_row_set gw_options_chosen(const gw_options *options);

/* As gw_options_parse() with `rule` as the default, and says which settings the text named. */
gw_status gw_options_read(const char *text, gw_rule rule, gw_options *options, gw_row_set *named,
                          gw_error *err);

/* The seed of a new table that is declared with none: the CRC-32 of its name. */
uint64_t gw_default_seed(const char *name);

/* Reads a declaration's settings. What the text leaves out takes the rule's default. */
gw_status gw_options_parse(const char *text, gw_options *options, gw_error *err);

/* Writes every setting that applies, so that gw_options_parse() gives the same bits back. */
enum { GW_OPTIONS_TEXT = 768 };
void gw_options_format(const gw_options *options, char out[GW_OPTIONS_TEXT]);

/* Applies gw_set() text, or nothing on failure. Adds a bit to `*named` for each setting in it. */
gw_status gw_options_change(const char *text, gw_options *options, gw_row_set *named,
                            gw_error *err);

gw_status gw_options_check(const gw_options *options, gw_error *err);

/* Refuses changed settings that need an array of state which the declaration did not make. */
gw_status gw_options_check_state(const gw_options *declared, const gw_options *changed,
                                 gw_error *err);

/* Refuses a table's settings on a dense tensor, and the reverse. */
gw_status gw_options_check_kind(const gw_options *options, bool sparse, gw_error *err);

/* One bit for each setting in which the two differ. */
gw_row_set gw_options_diff(const gw_options *a, const gw_options *b);

/* Copies the settings that have a bit in `which`. */
void gw_options_copy(gw_options *to, const gw_options *from, gw_row_set which);

/* Writes the settings that have a bit in `which` as "name=value ...". */
void gw_options_list(const gw_options *options, gw_row_set which, char *out, size_t size);

/*
 * The encoding on the wire (options_codec.c). What is read has valid bools and a known rule, and is
 * otherwise unchecked.
 */
void gw_code_hyper(gw_codec *codec, gw_hyper *hyper);
void gw_code_options(gw_codec *codec, gw_options *options);

#endif
