#include "tools/doctor/host.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "common/base/list.h"
#include "common/base/text.h"

enum { SPARE_FILES = 32, USUAL_ENGINES = 8, FEW_FILES = 1024 };

static uint64_t files_needed(const gw_settings *settings, uint64_t peers, uint64_t engines)
{
    uint64_t lanes = peers * engines * settings->net.streams;
    return lanes + lanes / 8 + peers + SPARE_FILES;
}

/* Compares a limit on open files with what a `role` needs for lanes to its `peers`. */
static void check_files(gw_check_context *context, const char *role, uint64_t limit, uint64_t peers,
                        const char *peer_role, const char *fix)
{
    const gw_settings *settings = context->settings;
    bool certain = settings->server.engines || files_needed(settings, peers, 1) > limit;
    uint64_t engines = certain ? GW_MAX(settings->server.engines, UINT64_C(1)) : USUAL_ENGINES;
    uint64_t each = engines * settings->net.streams, need = files_needed(settings, peers, engines);
    if (peers && need > limit)
        gw_find(context, certain ? GW_GRADE_FAILED : GW_GRADE_WARNING, fix,
                "a %s may open %" PRIu64 " files, and needs about %" PRIu64 " for %" PRIu64
                " %s at engines=%" PRIu64,
                role, limit, need, peers, peer_role, engines);
    else if (!peers && limit < FEW_FILES)
        gw_find(context, GW_GRADE_WARNING, fix, "a %s may open only %" PRIu64 " files", role,
                limit);
    else
        gw_find(context, GW_GRADE_OK, NULL,
                "a %s may open %" PRIu64 " files, enough for about %" PRIu64
                " %s at engines=%" PRIu64,
                role, limit, GW_MAX(peers, (limit - SPARE_FILES) / (each + each / 8 + 1)),
                peer_role, engines);
}

/* A server raises its soft limit to the hard one. The library leaves a trainer's alone. */
void gw_check_open_files(gw_check_context *context)
{
    static const char raise_hard[] = "raise the hard limit: nofile in limits.conf, LimitNOFILE in "
                                     "systemd, or Docker's --ulimit nofile; or lower engines";
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    check_files(context, "server", limit.rlim_max, gw_rank_count(context->settings), "trainers",
                raise_hard);
    check_files(context, "trainer", limit.rlim_cur, context->settings->job.servers, "servers",
                limit.rlim_cur < limit.rlim_max ? "run 'ulimit -n $(ulimit -Hn)' before starting it"
                                                : raise_hard);
}

#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage/"

/* The choice in brackets, as in "always [madvise] never". Empty if the kernel has no such file. */
static gw_words chosen_in(const char *path)
{
    gw_words choice = {""};
    char line[128];
    FILE *file = fopen(path, "re");
    if (!file)
        return choice;
    const char *open = fgets(line, sizeof line, file) ? strchr(line, '[') : NULL;
    fclose(file);
    if (open)
        gw_append(choice.text, sizeof choice.text, "%.*s", (int)strcspn(open + 1, "]"), open + 1);
    return choice;
}

void gw_check_huge_pages(gw_check_context *context)
{
    static const char cost[] = "so updates miss the TLB more, and NICs map more pages";
    gw_words mode = chosen_in(HUGE_PAGES "enabled"), shared = chosen_in(HUGE_PAGES "shmem_enabled");
    if (!*mode.text)
        gw_find(context, GW_GRADE_NOTE,
                "use a kernel with CONFIG_TRANSPARENT_HUGEPAGE, and mount /sys",
                "no transparent huge pages are to be seen");
    else if (strcmp(mode.text, "never") == 0)
        gw_find(context, GW_GRADE_WARNING, "as root: echo madvise > " HUGE_PAGES "enabled",
                "transparent huge pages are off, %s", cost);
    else if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
        gw_find(context, GW_GRADE_WARNING,
                "have the launcher or container runtime leave PR_SET_THP_DISABLE alone",
                "a parent has turned transparent huge pages off for this process, %s", cost);
    else
        gw_find(context, GW_GRADE_OK, NULL, "transparent huge pages are on (%s)", mode.text);
    if (strcmp(shared.text, "never") == 0 && gw_may_use(context->settings, GW_TRANSPORT_SHM))
        gw_find(context, GW_GRADE_NOTE, "as root: echo advise > " HUGE_PAGES "shmem_enabled",
                "shared memory, which shm uses, has small pages");
}
