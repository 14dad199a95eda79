/* Random bytes, and a hash that scatters numbers. */
#ifndef GW_COMMON_BASE_RANDOM_H
#define GW_COMMON_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"

/* Unpredictable bytes, from the kernel. */
gw_status gw_random(void *out, size_t bytes, gw_error *err);

/* Hashes a number. The result is the same on every host. */
uint64_t gw_mix(uint64_t value);

#endif
