/*
 * Kinds of field that the stored records share. One function describes a record in both directions.
 *
 * To store something more, add a line with the next free number to the end of its record's
 * function, and choose the field so that zero is right for a state that lacks it. That needs no new
 * format. Never change what a number means, nor use one again after its line has gone.
 */
#ifndef GW_SERVER_COORDINATOR_LOG_RECORD_FIELDS_H
#define GW_SERVER_COORDINATOR_LOG_RECORD_FIELDS_H

#include "common/base/fields.h"

/* A number of at most `most`. It also suits the public enums, whose numbers are part of the ABI. */
#define GW_FIELD_UP_TO(f, number, field, most) ((field) = gw_field_up_to(f, number, field, most))
#define GW_FIELD_STATUS(f, number, field) GW_FIELD_UP_TO(f, number, field, GW_STATUS_COUNT - 1)

/* Stores the value's place in the list, so the enum may change freely. The list may only grow. */
#define GW_FIELD_ENUM(f, number, field, ...)                                                       \
    ((field) = (__typeof__(field))gw_field_enum(f, number, field, (const uint32_t[]){__VA_ARGS__}, \
                                                GW_LENGTH(((const uint32_t[]){__VA_ARGS__}))))

#define GW_STORED_PRESENCES GW_ABSENT, GW_LIVE, GW_CLOSED, GW_DEAD

/* Text in an array of char. */
#define GW_FIELD_ARRAY(f, number, field) gw_field_array(f, number, field, sizeof(field))

uint32_t gw_field_up_to(gw_fields *f, uint8_t number, uint32_t value, uint32_t most);
uint32_t gw_field_enum(gw_fields *f, uint8_t number, uint32_t value, const uint32_t *values,
                       uint32_t count);
void gw_field_array(gw_fields *f, uint8_t number, char *array, size_t size);

/* Text from malloc(), or NULL. */
void gw_field_owned(gw_fields *f, uint8_t number, char **slot);

/* At most `most` bytes. */
void gw_field_buf(gw_fields *f, uint8_t number, gw_buf *buf, size_t most);

#endif
