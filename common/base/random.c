#include "common/base/random.h"

#include <errno.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

gw_status gw_random(void *out, size_t bytes, gw_error *err)
{
    if (getentropy(out, bytes))
        return gw_fail(err, GW_ERR_SYSTEM, "the kernel gave no random bytes: %s",
                       gw_errno_text(errno));
    return GW_OK;
}

uint64_t gw_mix(uint64_t value)
{
    return XXH3_64bits(&value, sizeof value);
}
