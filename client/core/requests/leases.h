/*
 * The leases that a trainer has on stored arrays of one chunk. While a lease lasts, a put may
 * overwrite its array without asking the coordinator. The engine refuses the put once it has ended.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_LEASES_H
#define GW_CLIENT_CORE_REQUESTS_LEASES_H

#include "common/proto/wire.h"

typedef struct gw_array_lease {
    const char *name;
    uint32_t tensor, number, dtype, ndim;
    uint64_t shape[GW_MAX_DIMS];
} gw_array_lease;

/* Start from zero. */
typedef struct gw_array_leases {
    void *tree; /* for tsearch(), by name */
} gw_array_leases;

/* The lease on an array of that name, type and shape, or NULL. */
const gw_array_lease *gw_array_leases_find(const gw_array_leases *leases, const gw_spec *spec);

/* Records the lease of a FOUND message. If memory runs out, the next put asks the coordinator. */
void gw_array_leases_keep(gw_array_leases *leases, const gw_declaration *found);
void gw_array_leases_forget(gw_array_leases *leases, const char *name);
void gw_array_leases_clear(gw_array_leases *leases);

#endif
