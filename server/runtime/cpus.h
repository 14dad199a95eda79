/* How many CPUs a scheduler has granted. */
#ifndef GW_SERVER_RUNTIME_CPUS_H
#define GW_SERVER_RUNTIME_CPUS_H

#include <stdint.h>

/* The least of the affinity mask, the cgroup's quota and Slurm's count for the node; at least 1. */
uint32_t gw_granted_cpus(void);

/*
 * The tightest quota, in CPUs rounded up, of the cgroups that `list` names and of those above them,
 * or UINT32_MAX. The arguments are normally /proc/self/cgroup and /sys/fs/cgroup.
 */
uint32_t gw_cgroup_cpus(const char *list, const char *root);

#endif
