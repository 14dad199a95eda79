#include "tools/doctor/rdma.h"

#include <sys/resource.h>

#include "common/os/pages.h"

enum { SMALL_LIMIT = 1 << 30 };

gw_status gw_check_open_rdma(const gw_check_context *context, gw_rdma **rdma, bool *present,
                             gw_error *err)
{
    *rdma = NULL;
    if (!gw_rdma_open(context->settings, rdma, present, err) &&
        !gw_rdma_choose(*rdma, NULL, true, err))
        return GW_OK;
    gw_rdma_close(*rdma);
    *rdma = NULL;
    return err->status;
}

void gw_check_rdma(gw_check_context *context)
{
    bool named = context->settings->net.transport == GW_TRANSPORT_RDMA, present;
    gw_rdma *rdma;
    gw_error err;
    if (!gw_check_open_rdma(context, &rdma, &present, &err))
        gw_find(context, GW_GRADE_OK, NULL, "rdma works through %s", gw_rdma_chosen(rdma));
    else if (present)
        gw_find_error(context, named ? GW_GRADE_FAILED : GW_GRADE_WARNING,
                      "see 'rdma link', and the driver's errors in dmesg",
                      "rdma does not work: ", &err);
    else
        gw_find(context, named ? GW_GRADE_FAILED : GW_GRADE_NOTE,
                named ? "use transport=auto"
                      : "if there is a NIC, load its driver; a container needs /dev/infiniband",
                "%s", err.text);
    gw_rdma_close(rdma);
}

/*
 * Whether more than `limit` can be registered. CAP_IPC_LOCK lifts the limit, so only trying tells.
 */
static bool exceeds(gw_rdma *rdma, size_t limit)
{
    gw_region region = {.base = gw_pages_map(limit + 1), .bytes = limit + 1};
    gw_error err;
    bool works = region.base && !gw_rdma_register(rdma, &region, GW_ACCESS_BUFFER, &err);
    gw_rdma_deregister(rdma, &region);
    gw_pages_unmap(region.base, region.bytes);
    return works;
}

void gw_check_locked_memory(gw_check_context *context)
{
    static const char fix[] = "raise it with 'ulimit -l unlimited', memlock in limits.conf, or "
                              "Docker's --ulimit memlock=-1";
    struct rlimit limit = {0};
    gw_rdma *rdma;
    gw_error err;
    bool present;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    gw_check_open_rdma(context, &rdma, &present, &err);
    gw_words size = gw_size_text(limit.rlim_cur);
    if (limit.rlim_cur == RLIM_INFINITY)
        gw_find(context, GW_GRADE_OK, NULL, "there is no limit");
    else if (!rdma)
        gw_find(context, GW_GRADE_OK, NULL, "the limit is %s, which only rdma would feel",
                size.text);
    else if (limit.rlim_cur >= SMALL_LIMIT)
        gw_find(context, GW_GRADE_NOTE, fix,
                "the limit is %s, which must hold a server's values and inbox", size.text);
    else if (exceeds(rdma, limit.rlim_cur))
        gw_find(context, GW_GRADE_OK, NULL, "the limit is %s, but this process is exempt",
                size.text);
    else
        gw_find(context, GW_GRADE_WARNING, fix, "the limit is %s, which is little for rdma",
                size.text);
    gw_rdma_close(rdma);
}
