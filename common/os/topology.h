/* Where processors and devices are in this host, as hwloc sees it. */
#ifndef GW_COMMON_OS_TOPOLOGY_H
#define GW_COMMON_OS_TOPOLOGY_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/status.h"

/* Where a device or a set of CPUs is. The ids serve only to compare, and 0 means unknown. */
typedef struct gw_locality {
    cpu_set_t cpus; /* the nearest CPUs */
    bool numa;      /* those CPUs have a NUMA node of their own */
    uint64_t package, host_bridge, root_port;
} gw_locality;

typedef enum {
    GW_SAME_SWITCH,
    GW_SAME_HOST_BRIDGE,
    GW_SAME_NODE,
    GW_SAME_PACKAGE,
    GW_FAR
} gw_distance;

gw_distance gw_distance_between(const gw_locality *a, const gw_locality *b);

typedef struct gw_topology gw_topology;

/* Loads hwloc at run time, so that nothing depends on having it. */
gw_status gw_topology_open(gw_topology **out, gw_error *err);
void gw_topology_close(gw_topology *topology);

/*
 * Takes a name such as mlx5_0, or a PCI address. False, with `locality` zeroed, if there is none.
 */
bool gw_locality_of_device(const gw_topology *topology, const char *name, gw_locality *locality);
gw_locality gw_locality_of_cpus(const gw_topology *topology, const cpu_set_t *cpus);

#endif
