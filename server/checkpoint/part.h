/*
 * What the writer and the reader of an engine's file agree on. For each tensor of which the engine
 * has chunks, the file holds an entry "PLANE/NAME" per plane and an entry "index/NAME".
 */
#ifndef GW_SERVER_CHECKPOINT_PART_H
#define GW_SERVER_CHECKPOINT_PART_H

#include "common/proto/sparse.h"
#include "server/checkpoint/manifest.h"

#include <limits.h>

#define GW_PART_FORMAT "gradwire-part"
#define GW_PART_INDEX "index"

/* The columns of an index, which has a row per chunk. Each plane that exists has a checksum. */
enum { GW_ROW_CHUNK, GW_ROW_UPDATES, GW_ROW_CHECKSUMS };
enum { GW_ROW_MAX = GW_ROW_CHECKSUMS + GW_PLANE_COUNT };

enum { GW_PART_KEY_BYTES = GW_MAX_NAME + 32 };

/* What a table's entries are called, in place of a plane's name. */
extern const char *const gw_set_names[GW_SET_COUNT];

gw_status gw_part_path(const char *directory, uint32_t engine, char out[PATH_MAX], gw_error *err);
bool gw_part_is_name(const char *name);

/* `kind` is a plane's name or GW_PART_INDEX. */
void gw_part_key(const char *kind, const char *tensor, char out[GW_PART_KEY_BYTES]);

/* The column of a plane's checksum. GW_PLANE_COUNT gives the number of columns. */
size_t gw_part_column(const gw_spec *spec, gw_plane plane);

uint64_t gw_part_chunk_count(const gw_spec *spec, uint32_t chunk_elements);

/* The elements in one chunk; 0 past the tensor's end. */
uint64_t gw_part_chunk_size(const gw_spec *spec, uint32_t chunk_elements, uint64_t chunk);

#endif
