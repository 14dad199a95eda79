#include "server/metastore/segments.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/list.h"
#include "common/proto/wire.h"
#include "server/metastore/format1.h"

#define MAGIC UINT32_C(0x54535747) /* "GWST" */
#define MAX_STATE (UINT64_C(1) << 31)

typedef struct head {
    uint32_t magic, format, protocol;
    uint64_t number;
    bool whole, first, last;
    gw_bytes records;
} head;

/* The first three fields stay as they are in every format. */
static void code_segment(gw_codec *codec, head *h)
{
    GW_CODE(codec, h->magic);
    GW_CODE(codec, h->format);
    GW_CODE(codec, h->protocol);
    GW_CODE(codec, h->number);
    gw_code_bool(codec, &h->whole);
    gw_code_bool(codec, &h->first);
    gw_code_bool(codec, &h->last);
    gw_code_bytes(codec, &h->records);
}

void gw_segment_make(gw_bytes records, bool whole, uint64_t number, size_t *done, gw_buf *segment)
{
    uint32_t size = (uint32_t)GW_MIN(records.size - *done, (size_t)GW_SEGMENT_RECORDS);
    head h = {.magic = MAGIC,
              .format = GW_STATE_FORMAT,
              .protocol = GW_PROTOCOL,
              .number = number,
              .whole = whole,
              .first = !*done,
              .last = *done + size == records.size,
              .records = {size ? (const char *)records.data + *done : NULL, size}};
    gw_codec codec = gw_writer(segment);
    segment->size = 0;
    code_segment(&codec, &h);
    uint64_t checksum = XXH3_64bits(segment->data, segment->size);
    GW_CODE(&codec, checksum);
    *done += size;
}

static gw_status read_segment(gw_bytes segment, uint64_t number, const char *name, head *h,
                              gw_error *err)
{
    gw_codec codec = gw_reader(segment);
    uint64_t checksum;
    code_segment(&codec, h);
    GW_CODE(&codec, checksum);
    if (h->magic == MAGIC && h->protocol && h->format != GW_STATE_FORMAT &&
        (h->format != 1 || h->protocol != GW_FORMAT1_PROTOCOL))
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s has format %u and protocol %u, and this gradwire reads format %d, and "
                       "format 1 with protocol %d",
                       name, h->format, h->protocol, GW_STATE_FORMAT, GW_FORMAT1_PROTOCOL);
    if (h->magic != MAGIC || codec.failed || codec.left || h->number != number ||
        checksum != XXH3_64bits(segment.data, segment.size - sizeof checksum))
        return gw_fail(err, GW_ERR_STORAGE, "%s is damaged", name);
    return GW_OK;
}

static void end_write(gw_segment_reader *reader, const head *h, const char *name)
{
    reader->open = false;
    if (h->whole) {
        reader->state.size = 0;
        reader->damage.status = GW_OK;
    } else if (!reader->state.size && !reader->damage.status) {
        gw_error_set(&reader->damage, GW_ERR_STORAGE, "what comes before %s is missing", name);
    }
    if (h->format == GW_STATE_FORMAT)
        gw_buf_add(&reader->state, reader->write.data, reader->write.size);
    else if (!gw_format1_convert(gw_buf_bytes(&reader->write), &reader->state) &&
             !reader->damage.status)
        gw_error_set(&reader->damage, GW_ERR_STORAGE, "%s is damaged", name);
}

void gw_segment_reader_add(gw_segment_reader *reader, uint64_t number, const char *name,
                           gw_bytes segment)
{
    head h;
    gw_error err;
    bool follows = number == reader->next;
    reader->next = number + 1;
    if (read_segment(segment, number, name, &h, &err)) {
        reader->damage = reader->damage.status ? reader->damage : err;
        reader->open = false;
        return;
    }
    /* A write that failed has used up its numbers, and the next is then of the whole state. */
    bool fits = (h.first && h.whole) || (follows && reader->open != h.first);
    if (!fits && !reader->damage.status)
        gw_error_set(&reader->damage, GW_ERR_STORAGE, "what comes before %s is missing", name);
    reader->write.size = h.first ? 0 : reader->write.size;
    reader->write.failed |= reader->state.size + reader->write.size > MAX_STATE;
    reader->open = fits && !reader->write.failed;
    if (reader->open)
        gw_buf_add(&reader->write, h.records.data, h.records.size);
    if (reader->open && h.last)
        end_write(reader, &h, name);
}

gw_status gw_segment_reader_end(gw_segment_reader *reader, gw_error *err)
{
    if (reader->state.failed || reader->write.failed)
        gw_error_set(&reader->damage, GW_ERR_LIMIT, "it does not fit in memory");
    gw_buf_free(&reader->write);
    if (!reader->damage.status)
        return GW_OK;
    gw_buf_free(&reader->state);
    *err = reader->damage;
    return err->status;
}

bool gw_segment_number(const char *text, size_t length, uint64_t *number)
{
    char digits[17] = "";
    if (length != sizeof digits - 1)
        return false;
    memcpy(digits, text, length);
    *number = strtoull(digits, NULL, 16);
    return strspn(digits, "0123456789abcdef") == length && *number < INT64_MAX;
}
