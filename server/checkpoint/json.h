/*
 * Reads a JSON document one member at a time. A parsed tree can be a hundred times the size of its
 * text, so jansson only ever sees pieces of bounded length.
 *
 * A failure is GW_ERR_STORAGE with the cause alone; the caller adds the file's name.
 */
#ifndef GW_SERVER_CHECKPOINT_JSON_H
#define GW_SERVER_CHECKPOINT_JSON_H

#include <jansson.h>

#include "common/config/spec.h"

typedef struct gw_json {
    const char *text;
    size_t size, at;
} gw_json;

/* Must consume one value. `key` is NULL in an array. */
typedef gw_status (*gw_json_visit)(void *context, const char *key, gw_json *json, gw_error *err);

gw_status gw_json_object(gw_json *json, gw_json_visit visit, void *context, gw_error *err);
gw_status gw_json_array(gw_json *json, gw_json_visit visit, void *context, gw_error *err);

/* Parses the next value whole; the caller releases it. */
gw_status gw_json_value(gw_json *json, json_t **value, gw_error *err);

/* The same for a string, which may have any length. */
gw_status gw_json_string(gw_json *json, json_t **value, gw_error *err);

/* Fails unless only white space is left. */
gw_status gw_json_end(gw_json *json, gw_error *err);

/* False unless `value` is a whole number from 0 to `max`. It may be NULL. */
bool gw_json_number(const json_t *value, uint64_t max, uint64_t *number);

/* NULL if memory runs out. */
json_t *gw_json_numbers(const uint64_t *numbers, size_t count);

/* Makes room for one more item after `count`, for lists that start at NULL. NULL on failure. */
void *gw_list_grow(void *items, size_t count, size_t item_size);

#endif
