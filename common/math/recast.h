/* Converts stored floats to another type. */
#ifndef GW_COMMON_MATH_RECAST_H
#define GW_COMMON_MATH_RECAST_H

#include "common/base/numbers.h"
#include "common/base/status.h"

/* Elements of a tensor, from number `first` on. The path and the name are for messages. */
typedef struct gw_stored_floats {
    const char *path, *name;
    uint32_t type; /* one for which gw_dtype_is_float() holds */
    const void *data;
    uint64_t first, count;
} gw_stored_floats;

/* Rounds to nearest even. Fails if a finite value would become infinite. */
gw_status gw_convert(const gw_stored_floats *from, gw_dtype type, void *out, gw_error *err);

#endif
