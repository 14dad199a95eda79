/* XXH3 compiled for AVX2. xxHash's own dispatcher is missing from most builds of the library. */
#include "client/python/native/checksum.h"

#ifdef __x86_64__
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t py_xxh3_avx2(const void *data, size_t bytes)
{
    return XXH3_64bits(data, bytes);
}
#endif
