/* The element types, and conversions that match the processors' own bit for bit. */
#ifndef GW_COMMON_NUMBERS_H
#define GW_COMMON_NUMBERS_H

#include <stddef.h>
#include <stdint.h>

#include <gradwire/types.h>

enum { GW_DTYPE_COUNT = GW_BF16 + 1 };

static inline size_t gw_dtype_size(gw_dtype dtype)
{
    return dtype == GW_F32 ? 4 : 2;
}

static inline const char *gw_dtype_name(gw_dtype dtype)
{
    return dtype == GW_F32 ? "fp32" : dtype == GW_F16 ? "fp16" : "bf16";
}

#endif
