/* Builds the header of a safetensors file, and creates the file with it. */
#ifndef GW_SERVER_CHECKPOINT_SAFETENSORS_WRITE_H
#define GW_SERVER_CHECKPOINT_SAFETENSORS_WRITE_H

#include <jansson.h>

#include "server/checkpoint/safetensors.h"

/* A header being made. Entries lie in the order of adding: add wide types first, to align all. */
typedef struct gw_st_builder {
    json_t *root; /* NULL after a failure, which gw_st_create() reports */
    uint64_t data_bytes;
} gw_st_builder;

/* The metadata is {"format": format, key: "number"}. */
gw_st_builder gw_st_begin(const char *format, const char *key, uint64_t number);

/* Returns the entry's offset from the end of the header. */
uint64_t gw_st_add(gw_st_builder *builder, const char *name, uint32_t type, size_t ndim,
                   const uint64_t *shape);

/*
 * Ends the builder, and does gw_file_create() and writes the header. On success `header` has `raw`
 * and `bytes`, and the caller frees it.
 */
gw_status gw_st_create(gw_st_builder *builder, const char *path, gw_file *file,
                       gw_st_header *header, gw_error *err);

#endif
