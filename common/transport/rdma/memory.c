/* Registering memory. */
#include "common/transport/rdma/memory.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/os/pages.h"

enum { QUEUE_ALLOWANCE = 1 << 20 }; /* drivers pin their queues too, out of our sight */

static void count_pinned(gw_rdma *rdma, size_t added, size_t removed)
{
    pthread_mutex_lock(&rdma->lock);
    rdma->pinned += added - removed;
    pthread_mutex_unlock(&rdma->lock);
}

gw_status gw_rdma_explain_failure(gw_rdma *rdma, const gw_device *device, const char *what,
                                  size_t bytes, int code, gw_error *err)
{
    struct rlimit limit;
    pthread_mutex_lock(&rdma->lock);
    size_t needed = rdma->pinned + bytes + QUEUE_ALLOWANCE;
    pthread_mutex_unlock(&rdma->lock);
    if ((code == ENOMEM || code == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
        needed > limit.rlim_cur)
        return gw_fail_with_fix(
            err, GW_ERR_LIMIT, "raise it with 'ulimit -l unlimited', or memlock in limits.conf",
            "cannot %s on %s: the locked-memory limit is %s, and this process needs at least %s",
            what, device->name, gw_size_text(limit.rlim_cur).text, gw_size_text(needed).text);
    return gw_fail(err, GW_ERR_TRANSPORT, "cannot %s on %s: %s", what, device->name,
                   gw_errno_text(code));
}

/*
 * Relaxed ordering is safe because nothing polls this memory: only a completion says that a
 * transfer has landed. iWARP delivers a READ's data as if it were a remote write.
 */
static unsigned access_flags(const gw_device *device, gw_access access)
{
    unsigned flags = IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_LOCAL_WRITE;
    if (access == GW_ACCESS_SHARD)
        return flags | IBV_ACCESS_REMOTE_READ;
    return flags | (access == GW_ACCESS_INBOX || device->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
}

static gw_status register_with(gw_rdma *rdma, const gw_device *device, gw_region *region,
                               gw_access access, gw_error *err)
{
    if (region->bytes > device->limits.max_mr_size)
        return gw_fail_with_fix(err, GW_ERR_LIMIT, "register smaller pieces",
                                "%s registers at most %s at once", device->name,
                                gw_size_text(device->limits.max_mr_size).text);
    region->keys[device->index] =
        (gw_memory_key *)ibv_reg_mr_iova2(device->pd, region->base, region->bytes,
                                          (uintptr_t)region->base, access_flags(device, access));
    if (!region->keys[device->index])
        return gw_rdma_explain_failure(rdma, device, "register memory", region->bytes, errno, err);
    count_pinned(rdma, region->bytes, 0);
    return GW_OK;
}

static uint32_t devices_in_use(gw_rdma *rdma)
{
    pthread_mutex_lock(&rdma->lock);
    uint32_t count = rdma->device_count;
    pthread_mutex_unlock(&rdma->lock);
    return count;
}

gw_status gw_rdma_register(gw_rdma *rdma, gw_region *region, gw_access access, gw_error *err)
{
    uint32_t count = devices_in_use(rdma);
    if (access == GW_ACCESS_USER && !rdma->fork_safe && count)
        return gw_fail(err, GW_ERR_SYSTEM,
                       "this kernel does not copy pinned pages at fork, so a fork would cut the "
                       "device off from them");
    if (access != GW_ACCESS_USER)
        madvise(region->base, region->bytes, MADV_DONTFORK);
    for (uint32_t i = 0; i < count; i++) {
        if (!rdma->devices[i].lost && register_with(rdma, &rdma->devices[i], region, access, err)) {
            gw_rdma_deregister(rdma, region);
            return err->status;
        }
    }
    return GW_OK;
}

/* Device memory does not count as locked memory, and a fork does not copy it. */
gw_status gw_rdma_register_device(gw_rdma *rdma, gw_region *region, int dma_buf, size_t offset,
                                  gw_error *err)
{
    uint32_t count = devices_in_use(rdma);
    uintptr_t address = (uintptr_t)region->base;
    region->on_device = true;
    if (!count)
        return gw_fail(err, GW_ERR_TRANSPORT, "no RDMA device is in use");
    for (const gw_device *device = rdma->devices; device < rdma->devices + count; device++) {
        unsigned flags = access_flags(device, GW_ACCESS_USER);
        if (device->lost)
            continue;
        struct ibv_mr *key =
            dma_buf < 0 ? ibv_reg_mr_iova2(device->pd, region->base, region->bytes, address, flags)
                        : ibv_reg_dmabuf_mr(device->pd, offset, region->bytes, address, dma_buf,
                                            (int)flags);
        region->keys[device->index] = (gw_memory_key *)key;
        if (!key) {
            gw_error_set(err, GW_ERR_TRANSPORT, "%s refused it: %s", device->name,
                         gw_errno_text(errno));
            gw_rdma_deregister(rdma, region);
            return err->status;
        }
    }
    return GW_OK;
}

bool gw_rdma_covers(gw_rdma *rdma, const gw_region *region)
{
    for (uint32_t i = devices_in_use(rdma); i--;)
        if (!region->keys[i] && !rdma->devices[i].lost)
            return false;
    return true;
}

void gw_rdma_deregister(gw_rdma *rdma, gw_region *region)
{
    for (size_t i = 0; i < GW_MAX_DEVICES; i++) {
        if (!region->keys[i])
            continue;
        ibv_dereg_mr((struct ibv_mr *)region->keys[i]);
        region->keys[i] = NULL;
        count_pinned(rdma, 0, region->on_device ? 0 : region->bytes);
    }
}

size_t gw_rdma_max_region(gw_rdma *rdma)
{
    uint64_t largest = rdma->settings->net.rdma_max_region;
    for (uint32_t i = devices_in_use(rdma); i--;)
        largest = GW_MIN(largest, rdma->devices[i].limits.max_mr_size);
    return largest;
}

gw_status gw_rdma_buffers_map(gw_rdma *rdma, const gw_device *device, size_t bytes,
                              gw_region *region, gw_error *err)
{
    *region = (gw_region){.base = gw_pages_map(bytes), .bytes = bytes};
    if (!region->base)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for %s of rdma buffers",
                       gw_size_text(bytes).text);
    madvise(region->base, bytes, MADV_DONTFORK);
    if (!register_with(rdma, device, region, GW_ACCESS_BUFFER, err))
        return GW_OK;
    gw_rdma_buffers_unmap(rdma, region);
    return err->status;
}

void gw_rdma_buffers_unmap(gw_rdma *rdma, gw_region *region)
{
    gw_rdma_deregister(rdma, region);
    gw_pages_unmap(region->base, region->bytes);
    region->base = NULL;
}
