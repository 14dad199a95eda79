/*
 * A schema describes a struct of settings, with one row for each field. From it, any such struct
 * can be parsed, printed, checked and compared.
 */
#ifndef GW_COMMON_CONFIG_SCHEMA_H
#define GW_COMMON_CONFIG_SCHEMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"

enum { GW_SETTING_TEXT = 1024, GW_SETTING_WORD = 64 };

typedef enum {
    GW_TYPE_BOOL,     /* bool */
    GW_TYPE_CHOICE,   /* uint32_t */
    GW_TYPE_COUNT,    /* uint64_t */
    GW_TYPE_BOUND,    /* uint64_t: 0 for "none", otherwise 1 + a whole number */
    GW_TYPE_SIZE,     /* uint64_t, bytes */
    GW_TYPE_DURATION, /* gw_time; its limits are in seconds */
    GW_TYPE_REAL,     /* double */
    GW_TYPE_PAIR,     /* double[2] */
    GW_TYPE_WORD,     /* char[GW_SETTING_WORD]: letters, digits and "_.-" */
    GW_TYPE_TEXT,     /* char[GW_SETTING_TEXT] */
    GW_TYPE_PATH,     /* as GW_TYPE_TEXT; names a file or a directory */
    GW_TYPE_ADDRESS   /* as GW_TYPE_TEXT; names a host or a port */
} gw_setting_type;

static inline bool gw_type_is_text(gw_setting_type type)
{
    return type == GW_TYPE_TEXT || type == GW_TYPE_PATH || type == GW_TYPE_ADDRESS;
}

/* What a GW_TYPE_BOUND holds, with UINT64_MAX for "none". */
static inline uint64_t gw_bound_value(uint64_t field)
{
    return field - 1;
}

typedef struct gw_setting {
    const char *name;
    gw_setting_type type;
    uint32_t flags; /* each schema defines its own */
    size_t offset;
    const char *fallback; /* the default; NULL leaves zero */
    const char *help;
    double min, max;
    const char *const *choices; /* ends with NULL */
} gw_setting;

/* A set of rows. Bit i stands for row i, so a schema has at most 128. */
__extension__ typedef unsigned __int128 gw_row_set;

typedef struct gw_schema {
    const gw_setting *rows;
    size_t count;
} gw_schema;

void gw_schema_defaults(const gw_schema *schema, void *values);

/* The row of that name, or NULL. */
const gw_setting *gw_schema_find(const gw_schema *schema, const char *name);

static inline gw_row_set gw_schema_bit(const gw_schema *schema, const gw_setting *row)
{
    return (gw_row_set)1 << (row - schema->rows);
}

/* The rows that have any of `flags`. */
gw_row_set gw_schema_flagged(const gw_schema *schema, uint32_t flags);

/*
 * These take values as people type them (typed.h), and add the rows that they set to `*named`.
 * Text is "name=value name='with spaces'"; between quotes, a doubled quote stands for one.
 */
gw_status gw_schema_set_typed(const gw_schema *schema, void *values, const char *name,
                              const char *value, gw_row_set *named, gw_error *err);
gw_status gw_schema_parse_typed(const gw_schema *schema, void *values, const char *text,
                                gw_row_set *named, gw_error *err);

/*
 * As those two, but for text that gw_setting_format() or gw_schema_format() wrote, which is taken
 * exactly.
 */
gw_status gw_schema_set(const gw_schema *schema, void *values, const char *name, const char *value,
                        gw_row_set *named, gw_error *err);
gw_status gw_schema_parse(const gw_schema *schema, void *values, const char *text,
                          gw_row_set *named, gw_error *err);

/* Checks values that did not come through the parser. */
gw_status gw_schema_check(const gw_schema *schema, const void *values, gw_error *err);

/* Writes a value so that it parses to the same bits. */
void gw_setting_format(const gw_setting *row, const void *values, char out[GW_SETTING_TEXT]);
void gw_schema_format(const gw_schema *schema, const void *values, gw_row_set which, char *out,
                      size_t size);

/* What a row accepts: "sgd, adam or average", "a whole number from 1 to 256". */
void gw_setting_accepts(const gw_setting *row, char *out, size_t size);

gw_row_set gw_schema_diff(const gw_schema *schema, const void *a, const void *b);
void gw_schema_copy(const gw_schema *schema, void *to, const void *from, gw_row_set which);

#endif
