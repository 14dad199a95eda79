#include "common/proto/placement.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/proto/sparse.h"

gw_layout gw_layout_of(const gw_spec *spec, uint32_t chunk_elements)
{
    uint64_t elements = spec->sparse ? 0 : gw_spec_elements(spec);
    chunk_elements = gw_spec_chunk(spec, chunk_elements);
    return (gw_layout){
        .elements = elements,
        .chunks = spec->sparse ? GW_BUCKETS
                  : elements   ? (elements + chunk_elements - 1) / chunk_elements
                               : 1,
        .chunk_elements = chunk_elements,
        .first_partition = (uint32_t)(XXH3_64bits(spec->name, strlen(spec->name)) % GW_PARTITIONS),
    };
}
