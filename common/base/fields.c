#include "common/base/fields.h"

#include <string.h>

#include "common/base/assert.h"

enum { LONG_LENGTH = 255, SHORT_HEAD = 2, LONG_HEAD = SHORT_HEAD + sizeof(uint32_t) };

/* ---- Writing ---- */

static size_t write_head(uint8_t *at, uint8_t number, uint32_t size)
{
    at[0] = number;
    at[1] = size < LONG_LENGTH ? (uint8_t)size : LONG_LENGTH;
    if (size < LONG_LENGTH)
        return SHORT_HEAD;
    memcpy(at + SHORT_HEAD, &size, sizeof size);
    return LONG_HEAD;
}

static void put(gw_fields *fields, uint8_t number, const void *data, size_t size)
{
    gw_buf *out = fields->codec.out;
    GW_ASSERT(number > fields->number);
    fields->number = number;
    if (!size || !gw_buf_reserve(out, LONG_HEAD + size))
        return;
    out->size += write_head(out->data + out->size, number, (uint32_t)size);
    memcpy(out->data + out->size, data, size);
    out->size += size;
}

static size_t without_last_zeros(const uint8_t *data, size_t size)
{
    static const uint8_t zeros[32];
    while (size >= sizeof zeros && !memcmp(data + size - sizeof zeros, zeros, sizeof zeros))
        size -= sizeof zeros;
    while (size && !data[size - 1])
        size--;
    return size;
}

/* ---- Reading ---- */

static gw_bytes take_next(gw_fields *fields)
{
    gw_codec *codec = &fields->codec;
    uint8_t head[SHORT_HEAD];
    GW_CODE(codec, head);
    uint32_t size = head[1];
    if (size == LONG_LENGTH)
        GW_CODE(codec, size);
    gw_code_require(codec, head[0] >= fields->number && size <= codec->left);
    if (codec->failed)
        return (gw_bytes){0};
    fields->number = head[0];
    codec->at += size;
    codec->left -= size;
    return (gw_bytes){codec->at - size, size};
}

bool gw_field_follows(gw_fields *fields, uint8_t number)
{
    while (gw_codec_more(&fields->codec) && *fields->codec.at < number)
        take_next(fields);
    return gw_codec_more(&fields->codec) && *fields->codec.at == number;
}

static gw_bytes take(gw_fields *fields, uint8_t number)
{
    return gw_field_follows(fields, number) ? take_next(fields) : (gw_bytes){0};
}

bool gw_fields_end(gw_fields *fields)
{
    while (gw_codec_more(&fields->codec))
        take_next(fields);
    return !fields->codec.failed;
}

/* ---- Both ---- */

void gw_field_bytes(gw_fields *fields, uint8_t number, gw_bytes *value)
{
    if (gw_fields_reading(fields))
        *value = take(fields, number);
    else
        put(fields, number, value->data, value->size);
}

/* Text is stored with its NUL, so that a read needs no copy. */
void gw_field_text(gw_fields *fields, uint8_t number, const char **value)
{
    if (!gw_fields_reading(fields)) {
        put(fields, number, *value, *value && **value ? strlen(*value) + 1 : 0);
        return;
    }
    gw_bytes text = take(fields, number);
    gw_fields_require(fields, !text.size || strnlen(text.data, text.size) == text.size - 1);
    *value = text.size && !fields->codec.failed ? text.data : "";
}

void gw_field_raw(gw_fields *fields, uint8_t number, void *value, size_t size)
{
    if (!gw_fields_reading(fields)) {
        put(fields, number, value, without_last_zeros(value, size));
        return;
    }
    gw_bytes stored = take(fields, number);
    gw_fields_require(fields, stored.size <= size);
    memset(value, 0, size);
    if (stored.size && !fields->codec.failed)
        memcpy(value, stored.data, stored.size);
}

void gw_field_bool(gw_fields *fields, uint8_t number, void *value, size_t size)
{
    uint8_t byte = !gw_fields_reading(fields) && *(bool *)value;
    gw_field_raw(fields, number, &byte, size);
    gw_fields_require(fields, byte <= 1);
    if (gw_fields_reading(fields))
        *(bool *)value = byte;
}

gw_fields gw_field_open(gw_fields *outer, uint8_t number)
{
    gw_buf *out = outer->codec.out;
    if (!out)
        return (gw_fields){.codec = gw_reader(take(outer, number))};
    GW_ASSERT(number >= outer->number);
    outer->number = number;
    gw_buf_add(out, (uint8_t[SHORT_HEAD]){0}, SHORT_HEAD);
    return (gw_fields){.codec = gw_writer(out), .start = out->size};
}

void gw_field_close(gw_fields *outer, gw_fields *inner)
{
    gw_buf *out = outer->codec.out;
    if (!out) {
        gw_fields_require(outer, gw_fields_end(inner));
        return;
    }
    size_t size = out->size - inner->start, more = size < LONG_LENGTH ? 0 : LONG_HEAD - SHORT_HEAD;
    if (out->failed || !gw_buf_reserve(out, more))
        return;
    uint8_t *body = out->data + inner->start;
    if (more)
        memmove(body + more, body, size);
    out->size += more;
    write_head(body - SHORT_HEAD, outer->number, (uint32_t)size);
}
