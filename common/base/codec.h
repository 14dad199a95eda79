/*
 * Growing buffers, and the encoding of messages. One function describes a structure field by field,
 * and the gw_codec that it is given decides whether that writes or reads it. Fields are
 * little-endian. After a read has failed, every later one gives zeros.
 */
#ifndef GW_COMMON_BASE_CODEC_H
#define GW_COMMON_BASE_CODEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Bytes that belong to someone else. */
typedef struct gw_bytes {
    const void *data;
    uint32_t size;
} gw_bytes;

/* A growing array of bytes. A zeroed one is empty. */
typedef struct gw_buf {
    uint8_t *data;
    size_t size, capacity;
    bool failed; /* an addition was lost, since memory ran out; it stays set */
} gw_buf;

/* Makes room for `more` bytes after `size`. False if memory ran out. */
bool gw_buf_reserve(gw_buf *buf, size_t more);
void gw_buf_add(gw_buf *buf, const void *data, size_t size);
void gw_buf_free(gw_buf *buf);

static inline gw_bytes gw_buf_bytes(const gw_buf *buf)
{
    return (gw_bytes){buf->data, (uint32_t)buf->size};
}

typedef struct gw_codec {
    gw_buf *out; /* NULL when reading */
    const uint8_t *at;
    size_t left;
    bool failed;
} gw_codec;

static inline gw_codec gw_writer(gw_buf *out)
{
    return (gw_codec){.out = out};
}

static inline gw_codec gw_reader(gw_bytes bytes)
{
    return (gw_codec){.at = bytes.data, .left = bytes.size};
}

static inline bool gw_codec_more(const gw_codec *codec)
{
    return codec->left && !codec->failed;
}

void gw_code_raw(gw_codec *codec, void *value, size_t size);
void gw_code_bool(gw_codec *codec, bool *value);

/*
 * When reading, the result points into the input. Text has no NUL but its last byte, and NULL is
 * written as "".
 */
void gw_code_bytes(gw_codec *codec, gw_bytes *value);
void gw_code_text(gw_codec *codec, const char **value);

/* Any integer or double. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "payloads travel in the host's order");
#define GW_CODE(codec, field) gw_code_raw(codec, &(field), sizeof(field))

/* Fails a read unless the condition holds. */
static inline void gw_code_require(gw_codec *codec, bool condition)
{
    codec->failed |= !codec->out && !condition;
}

#endif
