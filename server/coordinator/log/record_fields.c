#include "server/coordinator/log/record_fields.h"

#include <stdio.h>
#include <string.h>

#include "common/base/assert.h"
#include "server/coordinator/job/job.h"

uint32_t gw_field_up_to(gw_fields *f, uint8_t number, uint32_t value, uint32_t most)
{
    GW_FIELD(f, number, value);
    gw_fields_require(f, value <= most);
    return f->codec.failed ? 0 : value;
}

uint32_t gw_field_enum(gw_fields *f, uint8_t number, uint32_t value, const uint32_t *values,
                       uint32_t count)
{
    uint32_t place = 0;
    while (place < count && values[place] != value)
        place++;
    GW_ASSERT(place < count || gw_fields_reading(f));
    place = gw_field_up_to(f, number, place, count - 1);
    return gw_fields_reading(f) ? values[place] : value;
}

void gw_field_array(gw_fields *f, uint8_t number, char *array, size_t size)
{
    const char *text = array;
    gw_field_text(f, number, &text);
    if (!gw_fields_reading(f))
        return;
    gw_fields_require(f, strlen(text) < size);
    snprintf(array, size, "%s", text);
}

void gw_field_owned(gw_fields *f, uint8_t number, char **slot)
{
    const char *text = *slot;
    gw_field_text(f, number, &text);
    if (!gw_fields_reading(f))
        return;
    gw_replace_text(slot, *text ? text : NULL);
    gw_fields_require(f, *slot || !*text);
}

void gw_field_buf(gw_fields *f, uint8_t number, gw_buf *buf, size_t most)
{
    gw_bytes bytes = gw_buf_bytes(buf);
    gw_field_bytes(f, number, &bytes);
    if (!gw_fields_reading(f))
        return;
    buf->size = 0;
    gw_buf_add(buf, bytes.data, bytes.size);
    gw_fields_require(f, bytes.size <= most && !buf->failed);
}
