#include "server/checkpoint/json.h"

#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/io.h"

/* The longest value in a checkpoint is a trainer's attached bytes, in hexadecimal. */
enum { MAX_VALUE_BYTES = 4 * GW_MAX_ATTACHED };

static char peek(gw_json *json)
{
    for (; json->at < json->size; json->at++) {
        char c = json->text[json->at];
        if (c != ' ' && c != '\n' && c != '\r' && c != '\t')
            return c;
    }
    return '\0';
}

static bool take(gw_json *json, char wanted)
{
    bool found = peek(json) == wanted;
    json->at += found;
    return found;
}

static gw_status expected(const gw_json *json, const char *what, gw_error *err)
{
    return gw_fail(err, GW_ERR_STORAGE, "its JSON lacks %s at byte %zu", what, json->at);
}

static gw_status parse(gw_json *json, size_t limit, json_t **value, gw_error *err)
{
    size_t left = json->size - json->at;
    json_error_t error;
    *value = json_loadb(json->text + json->at, left < limit ? left : limit,
                        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    if (!*value && left > limit && (size_t)error.position >= limit)
        return gw_fail(err, GW_ERR_STORAGE, "the JSON value at byte %zu is longer than %zu bytes",
                       json->at, limit);
    if (!*value)
        return gw_fail(err, GW_ERR_STORAGE, "the JSON value at byte %zu is wrong (%s)", json->at,
                       gw_shown(error.text).text);
    json->at += (size_t)error.position;
    return GW_OK;
}

gw_status gw_json_value(gw_json *json, json_t **value, gw_error *err)
{
    peek(json);
    return parse(json, MAX_VALUE_BYTES, value, err);
}

gw_status gw_json_string(gw_json *json, json_t **value, gw_error *err)
{
    *value = NULL;
    return peek(json) == '"' ? parse(json, INT_MAX, value, err) : expected(json, "a string", err);
}

static gw_status visit_member(gw_json *json, gw_json_visit visit, void *context, gw_error *err)
{
    json_t *key;
    gw_status status = gw_json_string(json, &key, err);
    if (status != GW_OK)
        return status;
    status = take(json, ':') ? visit(context, json_string_value(key), json, err)
                             : expected(json, "a colon", err);
    json_decref(key);
    return status;
}

static gw_status walk(gw_json *json, bool object, gw_json_visit visit, void *context, gw_error *err)
{
    char close = object ? '}' : ']';
    if (!take(json, object ? '{' : '['))
        return expected(json, object ? "an object" : "an array", err);
    if (take(json, close))
        return GW_OK;
    do {
        gw_status status =
            object ? visit_member(json, visit, context, err) : visit(context, NULL, json, err);
        if (status != GW_OK)
            return status;
    } while (take(json, ','));
    return take(json, close) ? GW_OK : expected(json, "a comma or a closing bracket", err);
}

gw_status gw_json_object(gw_json *json, gw_json_visit visit, void *context, gw_error *err)
{
    return walk(json, true, visit, context, err);
}

gw_status gw_json_array(gw_json *json, gw_json_visit visit, void *context, gw_error *err)
{
    return walk(json, false, visit, context, err);
}

gw_status gw_json_end(gw_json *json, gw_error *err)
{
    peek(json);
    if (json->at < json->size)
        return gw_fail(err, GW_ERR_STORAGE, "something follows its JSON, at byte %zu", json->at);
    return GW_OK;
}

bool gw_json_number(const json_t *value, uint64_t max, uint64_t *number)
{
    json_int_t found = json_is_integer(value) ? json_integer_value(value) : -1;
    *number = (uint64_t)found;
    return found >= 0 && *number <= max;
}

json_t *gw_json_numbers(const uint64_t *numbers, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(array, json_integer((json_int_t)numbers[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    return array;
}

void *gw_list_grow(void *items, size_t count, size_t item_size)
{
    bool full = (count & (count - 1)) == 0; /* the capacity is a power of two */
    return full ? reallocarray(items, count ? 2 * count : 1, item_size) : items;
}
