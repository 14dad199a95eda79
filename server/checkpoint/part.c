#include "server/checkpoint/part.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/io.h"

#define PREFIX "engine-"

enum { NAME_BYTES = 32 };

const char *const gw_set_names[GW_SET_COUNT] = {"rows", "candidates"};

static void format_name(uint32_t engine, char out[NAME_BYTES])
{
    snprintf(out, NAME_BYTES, PREFIX "%05" PRIu32 ".safetensors", engine);
}

gw_status gw_part_path(const char *directory, uint32_t engine, char out[PATH_MAX], gw_error *err)
{
    char name[NAME_BYTES];
    format_name(engine, name);
    return gw_path_join(directory, name, out, err);
}

bool gw_part_is_name(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return false;
    char canonical[NAME_BYTES];
    format_name((uint32_t)strtoul(name + strlen(PREFIX), NULL, 10), canonical);
    return strcmp(name, canonical) == 0;
}

void gw_part_key(const char *kind, const char *tensor, char out[GW_PART_KEY_BYTES])
{
    snprintf(out, GW_PART_KEY_BYTES, "%s/%s", kind, tensor);
}

size_t gw_part_column(const gw_spec *spec, gw_plane plane)
{
    size_t column = GW_ROW_CHECKSUMS;
    for (gw_plane before = 0; before < plane; before++)
        column += gw_plane_name(spec, before) != NULL;
    return column;
}

uint64_t gw_part_chunk_count(const gw_spec *spec, uint32_t chunk_elements)
{
    uint32_t full = gw_spec_chunk(spec, chunk_elements);
    return (gw_spec_elements(spec) + full - 1) / full;
}

uint64_t gw_part_chunk_size(const gw_spec *spec, uint32_t chunk_elements, uint64_t chunk)
{
    if (chunk >= gw_part_chunk_count(spec, chunk_elements))
        return 0;
    uint32_t full = gw_spec_chunk(spec, chunk_elements);
    uint64_t left = gw_spec_elements(spec) - chunk * full;
    return left < full ? left : full;
}
