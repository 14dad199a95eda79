#include "common/math/recast.h"

#include <inttypes.h>
#include <math.h>

#include "common/base/text.h"

gw_status gw_convert(const gw_stored_floats *from, gw_dtype type, void *out, gw_error *err)
{
    for (size_t i = 0; i < from->count; i++) {
        double value = from->type == GW_F64 ? ((const double *)from->data)[i]
                                            : gw_element_get((gw_dtype)from->type, from->data, i);
        gw_element_set(type, out, i, (float)value);
        if (!isinf(gw_element_get(type, out, i)) || isinf(value))
            continue;
        char name[512];
        gw_escape(name, sizeof name, from->name);
        return gw_fail(err, GW_ERR_STORAGE,
                       "'%s' in %s has %g at index %" PRIu64 ", which is too large for %s; %s",
                       name, from->path, value, from->first + i, gw_dtype_name(type),
                       type == GW_F32 ? "scale it down there" : "declare it as fp32");
    }
    return GW_OK;
}
