#include "client/core/requests/leases.h"

#include <search.h>
#include <stdlib.h>

static int by_name(const void *a, const void *b)
{
    return strcmp(((const gw_array_lease *)a)->name, ((const gw_array_lease *)b)->name);
}

static gw_array_lease *find_lease(const gw_array_leases *leases, const char *name)
{
    gw_array_lease *const *found = tfind(&(gw_array_lease){.name = name}, &leases->tree, by_name);
    return found ? *found : NULL;
}

void gw_array_leases_forget(gw_array_leases *leases, const char *name)
{
    gw_array_lease *known = find_lease(leases, name);
    if (known)
        tdelete(known, &leases->tree, by_name);
    free(known);
}

void gw_array_leases_keep(gw_array_leases *leases, const gw_declaration *found)
{
    size_t name_bytes = strlen(found->spec.name) + 1;
    gw_array_lease *fresh = malloc(sizeof *fresh + name_bytes);
    if (!fresh)
        return;
    *fresh = (gw_array_lease){memcpy(fresh + 1, found->spec.name, name_bytes),
                              found->tensor,
                              found->lease,
                              found->spec.dtype,
                              found->spec.ndim,
                              {0}};
    memcpy(fresh->shape, found->spec.shape, fresh->ndim * sizeof *fresh->shape);
    gw_array_leases_forget(leases, fresh->name);
    if (!tsearch(fresh, &leases->tree, by_name))
        free(fresh);
}

const gw_array_lease *gw_array_leases_find(const gw_array_leases *leases, const gw_spec *spec)
{
    const gw_array_lease *known = find_lease(leases, spec->name);
    bool fits = known && known->dtype == spec->dtype && known->ndim == spec->ndim &&
                memcmp(known->shape, spec->shape, spec->ndim * sizeof *spec->shape) == 0;
    return fits ? known : NULL;
}

void gw_array_leases_clear(gw_array_leases *leases)
{
    tdestroy(leases->tree, free);
    leases->tree = NULL;
}
