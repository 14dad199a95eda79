#include "common/base/codec.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"

bool gw_buf_reserve(gw_buf *buf, size_t more)
{
    if (more <= buf->capacity - buf->size)
        return true;
    size_t capacity = GW_MAX(buf->size + more, GW_MAX(2 * buf->capacity, (size_t)256));
    uint8_t *data = realloc(buf->data, capacity);
    if (!data) {
        buf->failed = true;
        return false;
    }
    buf->data = data;
    buf->capacity = capacity;
    return true;
}

void gw_buf_add(gw_buf *buf, const void *data, size_t size)
{
    if (!size || !gw_buf_reserve(buf, size))
        return;
    memcpy(buf->data + buf->size, data, size);
    buf->size += size;
}

void gw_buf_free(gw_buf *buf)
{
    free(buf->data);
    *buf = (gw_buf){0};
}

static const void *take(gw_codec *codec, size_t size)
{
    codec->failed |= size > codec->left;
    if (codec->failed || !size)
        return NULL;
    codec->at += size;
    codec->left -= size;
    return codec->at - size;
}

void gw_code_raw(gw_codec *codec, void *value, size_t size)
{
    if (codec->out) {
        gw_buf_add(codec->out, value, size);
        return;
    }
    const void *from = take(codec, size);
    if (from)
        memcpy(value, from, size);
    else
        memset(value, 0, size);
}

void gw_code_bool(gw_codec *codec, bool *value)
{
    uint8_t byte = codec->out && *value;
    GW_CODE(codec, byte);
    gw_code_require(codec, byte <= 1);
    if (!codec->out)
        *value = byte;
}

void gw_code_bytes(gw_codec *codec, gw_bytes *value)
{
    GW_CODE(codec, value->size);
    if (codec->out) {
        gw_buf_add(codec->out, value->data, value->size);
        return;
    }
    value->data = take(codec, value->size);
    if (!value->data)
        value->size = 0;
}

void gw_code_text(gw_codec *codec, const char **value)
{
    const char *text = codec->out && *value ? *value : "";
    gw_bytes bytes = {text, (uint32_t)strlen(text) + 1};
    gw_code_bytes(codec, &bytes);
    if (codec->out)
        return;
    gw_code_require(codec, bytes.size && strnlen(bytes.data, bytes.size) == bytes.size - 1);
    *value = codec->failed ? "" : bytes.data;
}
