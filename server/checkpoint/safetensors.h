/* The header of a safetensors file: a 64-bit length, then JSON that says where each array lies. */
#ifndef GW_SERVER_CHECKPOINT_SAFETENSORS_H
#define GW_SERVER_CHECKPOINT_SAFETENSORS_H

#include <jansson.h>

#include "server/checkpoint/io.h"

#define GW_ST_METADATA "__metadata__"

/* The longest header that other safetensors readers accept. */
enum { GW_ST_MAX_HEADER = 100000000 };

typedef struct gw_st_entry {
    char *name;
    uint32_t type; /* of common/base/dtypes.h */
    uint32_t ndim; /* `shape` holds the first GW_MAX_DIMS */
    uint64_t shape[GW_MAX_DIMS];
    uint64_t offset, bytes; /* from the start of the file */
} gw_st_entry;

typedef struct gw_st_header {
    char *raw; /* the file's first `bytes` bytes */
    size_t bytes;
    bool is_part; /* its metadata says that it belongs to a checkpoint */
    size_t count;
    gw_st_entry *entries; /* by offset; they cover the rest of the file exactly */
    const gw_st_entry **by_name;
} gw_st_header;

/* On success the caller frees the header. */
gw_status gw_st_read(const gw_file *file, gw_st_header *header, gw_error *err);
void gw_st_free(gw_st_header *header);
const gw_st_entry *gw_st_find(const gw_st_header *header, const char *name);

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
