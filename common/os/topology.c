#include "common/os/topology.h"

#include <dlfcn.h>
#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"

#define LIBRARY "libhwloc.so.15"
_Static_assert(HWLOC_API_VERSION >> 16 == 2, "LIBRARY is hwloc 2");

#define CALLS(X)                                                                                   \
    X(topology_init)                                                                               \
    X(topology_set_io_types_filter)                                                                \
    X(topology_set_components)                                                                     \
    X(topology_load)                                                                               \
    X(topology_destroy)                                                                            \
    X(get_type_depth)                                                                              \
    X(get_obj_by_depth)                                                                            \
    X(bitmap_isset)                                                                                \
    X(bitmap_isequal)

struct gw_topology {
    hwloc_topology_t tree;
#define DECLARE(name) __typeof__(hwloc_##name) *(name);
    CALLS(DECLARE)
};

static bool overlap(const cpu_set_t *a, const cpu_set_t *b)
{
    cpu_set_t both;
    CPU_AND(&both, a, b);
    return CPU_COUNT(&both);
}

gw_distance gw_distance_between(const gw_locality *a, const gw_locality *b)
{
    if (a->root_port && a->root_port == b->root_port)
        return GW_SAME_SWITCH;
    if (a->host_bridge && a->host_bridge == b->host_bridge)
        return GW_SAME_HOST_BRIDGE;
    if (overlap(&a->cpus, &b->cpus))
        return GW_SAME_NODE;
    return a->package && a->package == b->package ? GW_SAME_PACKAGE : GW_FAR;
}

/* ---- Loading ---- */

static bool find_calls(gw_topology *t)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return false;
    int missing = 0;
#define FIND(name) missing += !(t->name = (__typeof__(t->name))dlsym(library, "hwloc_" #name));
    CALLS(FIND)
    dlclose(library);
    return !missing;
}

/*
 * The unwanted hwloc components start GPU runtimes, contact displays, or move this thread between
 * CPUs.
 */
static bool load(gw_topology *t)
{
    static const char *const unwanted[] = {"x86",  "gl",   "opencl",   "cuda",
                                           "nvml", "rsmi", "levelzero"};
    if (t->topology_init(&t->tree))
        return false;
    for (size_t i = 0; i < GW_LENGTH(unwanted); i++)
        t->topology_set_components(t->tree, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    t->topology_set_io_types_filter(t->tree, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (t->topology_load(t->tree) == 0)
        return true;
    t->topology_destroy(t->tree);
    return false;
}

gw_status gw_topology_open(gw_topology **out, gw_error *err)
{
    gw_topology *t = calloc(1, sizeof *t);
    if (!t)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    if (!find_calls(t)) {
        gw_error_set(err, GW_ERR_SYSTEM, "cannot load " LIBRARY "; install hwloc 2.1 or later");
    } else if (!load(t)) {
        gw_error_set(err, GW_ERR_SYSTEM, "hwloc cannot read this host's layout; try 'lstopo'");
    } else {
        *out = t;
        return GW_OK;
    }
    free(t);
    return err->status;
}

void gw_topology_close(gw_topology *t)
{
    t->topology_destroy(t->tree);
    free(t);
}

/* ---- Looking up ---- */

static hwloc_obj_t first_of(const gw_topology *t, hwloc_obj_type_t type)
{
    return t->get_obj_by_depth(t->tree, t->get_type_depth(t->tree, type), 0);
}

static cpu_set_t cpus_of(const gw_topology *t, const struct hwloc_obj *object)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (t->bitmap_isset(object->cpuset, cpu))
            CPU_SET(cpu, &cpus);
    return cpus;
}

/* Takes bus:device.function, with or without a domain of any width before it. */
static bool is_at(const struct hwloc_pcidev_attr_s *pci, const char *address)
{
    unsigned long parts[3] = {0};
    char *end;
    do {
        parts[0] = parts[1];
        parts[1] = parts[2];
        parts[2] = strtoul(address, &end, 16);
        address = end + 1;
    } while (*end == ':');
    return *end == '.' && parts[0] == pci->domain && parts[1] == pci->bus && parts[2] == pci->dev &&
           *address == '0' + pci->func && !address[1];
}

static hwloc_obj_t find_device(const gw_topology *t, const char *name)
{
    for (hwloc_obj_t at = first_of(t, HWLOC_OBJ_OS_DEVICE); at; at = at->next_cousin)
        if (at->name && strcmp(at->name, name) == 0)
            return at;
    for (hwloc_obj_t at = first_of(t, HWLOC_OBJ_PCI_DEVICE); at; at = at->next_cousin)
        if (is_at(&at->attr->pcidev, name))
            return at;
    return NULL;
}

bool gw_locality_of_device(const gw_topology *t, const char *name, gw_locality *locality)
{
    hwloc_obj_t at = find_device(t, name);
    *locality = (gw_locality){0};
    if (!at)
        return false;
    for (; !at->cpuset; at = at->parent) {
        if (at->type == HWLOC_OBJ_BRIDGE) {
            locality->root_port = locality->host_bridge;
            locality->host_bridge = 1 + at->gp_index;
        }
    }
    locality->cpus = cpus_of(t, at);
    locality->numa = !t->bitmap_isequal(at->nodeset, first_of(t, HWLOC_OBJ_MACHINE)->nodeset);
    locality->package = gw_locality_of_cpus(t, &locality->cpus).package;
    return true;
}

gw_locality gw_locality_of_cpus(const gw_topology *t, const cpu_set_t *cpus)
{
    gw_locality locality = {.cpus = *cpus};
    int packages = 0;
    for (hwloc_obj_t at = first_of(t, HWLOC_OBJ_PACKAGE); at; at = at->next_cousin) {
        cpu_set_t own = cpus_of(t, at);
        if (overlap(&own, cpus))
            locality.package = packages++ ? 0 : 1 + at->gp_index;
    }
    return locality;
}
