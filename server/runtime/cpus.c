#include "server/runtime/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"

static void read_line(const char *directory, const char *name, char out[64])
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(out, 64, file))
        *out = '\0';
    if (file)
        fclose(file);
}

/* Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. */
static uint32_t quota_of(const char *directory, bool version_2)
{
    char first[64], second[64], *rest;
    read_line(directory, version_2 ? "cpu.max" : "cpu.cfs_quota_us", first);
    read_line(directory, "cpu.cfs_period_us", second);
    long long quota = strtoll(first, &rest, 10),
              period = strtoll(version_2 ? rest : second, NULL, 10);
    if (quota <= 0 || period <= 0)
        return UINT32_MAX;
    return (uint32_t)GW_MIN((quota - 1) / period + 1, (long long)UINT32_MAX);
}

/* A container may see its own cgroup as the root, with the host's path for it in the list. */
static uint32_t tightest_quota(const char *root, const char *group, bool version_2)
{
    char directory[PATH_MAX];
    uint32_t least = UINT32_MAX;
    snprintf(directory, sizeof directory, "%s%s%s/", root, version_2 ? "" : "/cpu", group);
    for (char *slash; (slash = strrchr(directory + strlen(root), '/'));) {
        *slash = '\0';
        uint32_t quota = quota_of(directory, version_2);
        least = GW_MIN(least, quota);
    }
    return least;
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

uint32_t gw_cgroup_cpus(const char *list, const char *root)
{
    char line[PATH_MAX];
    uint32_t least = UINT32_MAX;
    FILE *file = fopen(list, "re");
    if (!file)
        return least;
    while (fgets(line, sizeof line, file)) { /* "ID:CONTROLLERS:PATH" */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (!rest || (*controllers && !lists_cpu(controllers)))
            continue;
        uint32_t quota = tightest_quota(root, strsep(&rest, "\n"), !*controllers);
        least = GW_MIN(least, quota);
    }
    fclose(file);
    return least;
}

uint32_t gw_granted_cpus(void)
{
    cpu_set_t set;
    const char *slurm =
        getenv("SLURM_CPUS_ON_NODE"); /* not every site binds or confines its jobs */
    long counted = slurm ? strtol(slurm, NULL, 10) : 0;
    uint32_t cpus = sched_getaffinity(0, sizeof set, &set) ? 1 : (uint32_t)CPU_COUNT(&set);
    uint32_t quota = gw_cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
    if (counted > 0 && counted < cpus)
        cpus = (uint32_t)counted;
    return GW_MIN(cpus, quota);
}
