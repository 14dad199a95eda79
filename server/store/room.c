#include "server/store/room.h"

#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/base/list.h"
#include "common/base/text.h"

#define NONE UINT64_MAX

enum {
    MARGIN = 16 << 20,        /* for lanes, page tables and what is declared between two checks */
    ADDRESS_SLACK = 128 << 20 /* each heap maps regions ahead of their use */
};

typedef struct demand {
    uint64_t needed, resident;
    uint32_t alongside;
} demand;

/* ---- The kernel's files ---- */

/*
 * Copies what follows `key` on the first line that has it; at the line's start unless `anywhere`.
 */
static bool find_line(const char *path, const char *key, bool anywhere, char out[PATH_MAX])
{
    FILE *file = fopen(path, "re");
    const char *found = NULL;
    char line[PATH_MAX];
    while (file && !found && fgets(line, sizeof line, file)) {
        found = strstr(line, key);
        found = anywhere || found == line ? found : NULL;
    }
    if (file)
        fclose(file);
    found = found ? found + strlen(key) : NULL;
    snprintf(out, PATH_MAX, "%.*s", found ? (int)strcspn(found, "\n") : 0, found ? found : "");
    return found;
}

/*
 * Reads the number after `key` in a kernel file, in bytes, or returns `otherwise` if it has none.
 */
static uint64_t figure(const char *directory, const char *name, const char *key, uint64_t otherwise)
{
    char path[2 * PATH_MAX], text[PATH_MAX], *end;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    find_line(path, key, false, text);
    uint64_t number = strtoull(text, &end, 10);
    return end == text ? otherwise : strcmp(end, " kB") == 0 ? number << 10 : number;
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static uint64_t resident(void)
{
    return figure("/proc/self", "status", "RssAnon:", 0) +
           figure("/proc/self", "status", "RssShmem:", 0);
}

static struct {
    uint64_t resident, mapped;
} baseline;

static void take_baseline(void)
{
    baseline.resident = resident();
    baseline.mapped = figure("/proc/self", "status", "VmSize:", 0);
}

/* ---- Sharing what is free ---- */

typedef struct hierarchy {
    const char *mount, *key; /* `key` comes before the path in /proc/PID/cgroup */
    const char *limit, *usage, *cache[2];
} hierarchy;

static const hierarchy hierarchies[] = {
    {"/sys/fs/cgroup", "0::", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {"/sys/fs/cgroup/memory",
     ":memory:",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}}};

static bool in_group(const char *task, const hierarchy *h, const char *group)
{
    char path[PATH_MAX], own[PATH_MAX];
    size_t length = strlen(group);
    snprintf(path, sizeof path, "%s/cgroup", task);
    return !length || (find_line(path, h->key, true, own) && strncmp(own, group, length) == 0 &&
                       (!own[length] || own[length] == '/'));
}

/*
 * Counts the servers that run in the cgroup, by their first engine's thread. Servers with one
 * address may yet be in different cgroups, or on different hosts behind a NAT.
 */
static uint32_t count_servers(const hierarchy *h, const char *group)
{
    glob_t tasks;
    uint32_t count = 0;
    if (glob("/proc/[0-9]*/task/*", GLOB_NOSORT, NULL, &tasks))
        return 1;
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        char path[PATH_MAX], rest[PATH_MAX];
        snprintf(path, sizeof path, "%s/comm", tasks.gl_pathv[i]);
        count +=
            find_line(path, "gw-engine-0", false, rest) && in_group(tasks.gl_pathv[i], h, group);
    }
    globfree(&tasks);
    return GW_MAX(count, 1U);
}

/*
 * Checks the demand against this server's share of `spare`. The kernel counts pages that are
 * promised but not yet touched as free, so only `resident` is taken off the demand.
 */
static gw_status check_share(const demand *d, uint64_t spare, const hierarchy *h, const char *group,
                             gw_error *err)
{
    uint64_t growth = less(d->needed, d->resident) + MARGIN;
    if (d->needed <= d->resident || growth <= spare / d->alongside)
        return GW_OK;
    uint32_t counted = d->alongside > 1 ? count_servers(h, group) : 1;
    uint32_t sharers = GW_MIN(counted, d->alongside);
    if (growth <= spare / sharers)
        return GW_OK;
    gw_error_set(
        err, GW_ERR_LIMIT, "the server would hold %s, and has room for %s: %s is available",
        gw_size_text(d->needed).text,
        gw_size_text(d->resident + less(spare / sharers, MARGIN)).text, gw_size_text(spare).text);
    if (sharers > 1)
        gw_append(err->text, sizeof err->text, " to %u servers", sharers);
    return GW_ERR_LIMIT;
}

/* ---- The bounds ---- */

static gw_status check_host(const demand *d, uint64_t swap, gw_error *err)
{
    uint64_t available = figure("/proc", "meminfo", "MemAvailable:", NONE);
    if (available == NONE || !check_share(d, available + swap, hierarchies, "", err))
        return GW_OK;
    return gw_fail(err, GW_ERR_LIMIT,
                   "%s on its host, which has %s of memory; add servers on other hosts", err->text,
                   gw_size_text(figure("/proc", "meminfo", "MemTotal:", 0)).text);
}

/* The swap that a cgroup may still use. Version 1 limits only the sum of memory and swap. */
static uint64_t swap_allowed(const char *directory, uint64_t memory_left)
{
    uint64_t own = less(figure(directory, "memory.swap.max", "", NONE),
                        figure(directory, "memory.swap.current", "", 0));
    uint64_t sum = less(figure(directory, "memory.memsw.limit_in_bytes", "", NONE),
                        figure(directory, "memory.memsw.usage_in_bytes", "", 0));
    return GW_MIN(own, less(sum, memory_left));
}

static gw_status check_group(const demand *d, uint64_t swap, const hierarchy *h, const char *group,
                             gw_error *err)
{
    char directory[PATH_MAX + 32];
    snprintf(directory, sizeof directory, "%s%s", h->mount, group);
    uint64_t limit = figure(directory, h->limit, "", NONE);
    if (limit > NONE / 4) /* version 1 has a huge number for none */
        return GW_OK;
    uint64_t left = less(limit, figure(directory, h->usage, "", 0));
    uint64_t allowed = swap ? swap_allowed(directory, left) : 0,
             spare = left + GW_MIN(swap, allowed);
    for (size_t i = 0; i < GW_LENGTH(h->cache); i++)
        spare += figure(directory, "memory.stat", h->cache[i], 0);
    if (!check_share(d, spare, h, group, err))
        return GW_OK;
    return gw_fail(err, GW_ERR_LIMIT,
                   "%s in the cgroup %s, whose limit is %s; ask the scheduler for more memory, or "
                   "add servers",
                   err->text, *group ? group : "/", gw_size_text(limit).text);
}

/* Any cgroup above may be the tightest, and a container may see its own as the root. */
static gw_status check_groups(const demand *d, uint64_t swap, const hierarchy *h, gw_error *err)
{
    char group[PATH_MAX];
    find_line("/proc/self/cgroup", h->key, true, group);
    for (char *slash; strlen(group) > 1 && (slash = strrchr(group, '/')); *slash = '\0')
        if (check_group(d, swap, h, group, err))
            return err->status;
    return check_group(d, swap, h, "", err);
}

static gw_status check_address_space(const demand *d, gw_error *err)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return GW_OK;
    uint64_t slack = GW_MIN(d->needed, (uint64_t)ADDRESS_SLACK);
    uint64_t room = less(limit.rlim_cur, baseline.mapped + slack);
    if (d->needed <= room)
        return GW_OK;
    return gw_fail(err, GW_ERR_LIMIT,
                   "the server would hold %s, and has room for %s: its address space is limited to "
                   "%s; raise 'ulimit -v', or add servers",
                   gw_size_text(d->needed).text, gw_size_text(room).text,
                   gw_size_text(limit.rlim_cur).text);
}

gw_status gw_room_check(uint64_t needed, uint64_t promised, uint32_t alongside, gw_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, take_baseline);
    uint64_t grown = less(resident(), baseline.resident); /* by trainers' shared memory too */
    demand d = {needed, GW_MIN(grown, promised), GW_MAX(alongside, 1U)};
    uint64_t swap = figure("/proc", "meminfo", "SwapFree:", 0);
    if (check_host(&d, swap, err) || check_address_space(&d, err))
        return err->status;
    for (size_t i = 0; i < GW_LENGTH(hierarchies); i++)
        if (check_groups(&d, swap, &hierarchies[i], err))
            return err->status;
    return GW_OK;
}
