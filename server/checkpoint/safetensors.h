/* The header of a safetensors file: a 64-bit length, then JSON that says where each array lies. */
#ifndef GW_SERVER_CHECKPOINT_SAFETENSORS_H
#define GW_SERVER_CHECKPOINT_SAFETENSORS_H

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

#endif
