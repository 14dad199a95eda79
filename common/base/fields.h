/*
 * Numbered fields, for what is stored and must be read by later releases. As with gw_codec, one
 * function describes a record in both directions.
 *
 * A field is its number in one byte, its length, and its value. A length below 255 takes one byte,
 * and any other is 255 followed by four bytes. Numbers never fall within a record, and a list
 * repeats one. A field that is missing reads as zero or empty, so such values are not written, and
 * a field that the reader does not ask for is passed over.
 */
#ifndef GW_COMMON_BASE_FIELDS_H
#define GW_COMMON_BASE_FIELDS_H

#include "common/base/codec.h"

typedef struct gw_fields {
    gw_codec codec;
    uint8_t number; /* of the last field */
    size_t start;   /* when writing an inner record: where that begins in codec.out */
} gw_fields;

static inline bool gw_fields_reading(const gw_fields *fields)
{
    return !fields->codec.out;
}

/* Fails a read unless the condition holds. */
static inline void gw_fields_require(gw_fields *fields, bool condition)
{
    gw_code_require(&fields->codec, condition);
}

/* When reading, the result points into the input. NULL is written as "". */
void gw_field_bytes(gw_fields *fields, uint8_t number, gw_bytes *value);
void gw_field_text(gw_fields *fields, uint8_t number, const char **value);

/* Little-endian, without the zero bytes at its end, so an unsigned type may later be widened. */
void gw_field_raw(gw_fields *fields, uint8_t number, void *value, size_t size);
void gw_field_bool(gw_fields *fields, uint8_t number, void *value, size_t size);

/* A bool, an integer, a double or an array of numbers. */
#define GW_FIELD(fields, number, value)                                                            \
    _Generic((value), bool                                                                         \
             : gw_field_bool, default                                                              \
             : gw_field_raw)(fields, number, &(value), sizeof(value))

/* A field that holds a record. It is written even if it is empty, as an item of a list must be. */
gw_fields gw_field_open(gw_fields *outer, uint8_t number);
void gw_field_close(gw_fields *outer, gw_fields *inner);

/* For reading a list: whether another field with this number follows. False when writing. */
bool gw_field_follows(gw_fields *fields, uint8_t number);

/* Passes over the fields that are left, and says whether the record was sound. */
bool gw_fields_end(gw_fields *fields);

#endif
