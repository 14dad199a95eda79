#include "server/store/arena.h"

#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/poison.h"
#include "common/os/pages.h"
#include "common/os/region_set.h"
#include "server/store/room.h"

enum { ALIGNMENT = 64, LARGEST_PRIVATE_REGION = 256 << 20, UNCHECKED_GROWTH = 4 << 20 };

/*
 * By default jemalloc will not carve a block from a free extent over 64 times its size, and maps
 * more memory instead. Arenas never give memory back, so that limit is lifted.
 */
const char *malloc_conf = "lg_extent_max_active_fit:63";

typedef struct pool {
    extent_hooks_t hooks; /* first: jemalloc hands this pointer back */
    struct arena *arena;
    unsigned index;
    bool made, published;
    size_t largest;
    gw_buf regions; /* a set of gw_region: see common/os/region_set.h */
} pool;

typedef struct arena {
    gw_heap heap;
    gw_arena_config config;
    bool registering;
    pool pools[2]; /* by `published` */
    gw_error failure;
    uint64_t afforded, most_afforded;
} arena;

static void free_region(arena *a, gw_region *region)
{
    if (a->config.rdma)
        gw_rdma_deregister(a->config.rdma, region);
    if (region->base)
        GW_UNPOISON(region->base, region->bytes);
    gw_shared_unmap(a->config.shared, region);
    free(region);
}

static bool publish(arena *a, gw_region *region)
{
    if (!a->registering || !gw_rdma_register(a->config.rdma, region, GW_ACCESS_SHARD, &a->failure))
        return true;
    a->registering = !a->config.unregistered(a->config.owner, &a->failure);
    return !a->registering;
}

static void *add_region(extent_hooks_t *hooks, void *at, size_t bytes, size_t alignment, bool *zero,
                        bool *commit, unsigned index)
{
    (void)index;
    pool *p = (pool *)hooks;
    arena *a = p->arena;
    gw_region *region = at || bytes > p->largest ? NULL : calloc(1, sizeof *region);
    if (!region)
        return NULL;
    region->bytes = bytes;
    if (!gw_shared_map(p->published ? a->config.shared : NULL, region) ||
        (uintptr_t)region->base % alignment || (p->published && !publish(a, region)) ||
        !gw_regions_add(&p->regions, region)) {
        free_region(a, region);
        return NULL;
    }
    a->heap.regions += p->published;
    *zero = *commit = true;
    return region->base;
}

/* Any extent may be split. jemalloc's hooks return false for success. */
static bool split(extent_hooks_t *hooks, void *at, size_t bytes, size_t first, size_t second,
                  bool committed, unsigned index)
{
    (void)hooks, (void)at, (void)bytes, (void)first, (void)second, (void)committed, (void)index;
    return false;
}

/* Refuses to merge extents of different regions, since a block must lie within one registration. */
static bool merge(extent_hooks_t *hooks, void *a, size_t a_bytes, void *b, size_t b_bytes,
                  bool committed, unsigned index)
{
    (void)a_bytes, (void)b_bytes, (void)committed, (void)index;
    const gw_buf *regions = &((pool *)hooks)->regions;
    return gw_regions_from(regions, a) != gw_regions_from(regions, b);
}

static int configure(const pool *p, const char *setting, void *value, size_t size)
{
    char name[64];
    snprintf(name, sizeof name, "arena.%u.%s", p->index, setting);
    return mallctl(name, NULL, NULL, value, size);
}

/*
 * The hooks are set after the arena exists, which keeps its first metadata out of registered
 * memory. With no purge or dalloc hook, and no decay, pages stay where the device has pinned them.
 */
static gw_status open_pool(arena *a, bool published, gw_error *err)
{
    pool *p = &a->pools[published];
    size_t size = sizeof p->index;
    ssize_t never = -1;
    extent_hooks_t *hooks = &p->hooks;
    *p = (pool){.hooks = {.alloc = add_region, .split = split, .merge = merge},
                .arena = a,
                .published = published};
    p->largest =
        published && a->config.rdma ? gw_rdma_max_region(a->config.rdma) : LARGEST_PRIVATE_REGION;
    size_t growth = GW_MIN(p->largest, (size_t)LARGEST_PRIVATE_REGION / 4);
    int code = mallctl("arenas.create", &p->index, &size, NULL, 0);
    p->made = !code;
    if (code || (code = configure(p, "dirty_decay_ms", &never, sizeof never)) ||
        (code = configure(p, "extent_hooks", &hooks, sizeof(extent_hooks_t *))))
        return gw_fail(err, GW_ERR_SYSTEM, "jemalloc cannot make an arena: %s",
                       gw_errno_text(code));
    configure(p, "retain_grow_limit", &growth, sizeof growth); /* absent if it does not retain */
    return GW_OK;
}

static gw_status take(gw_heap *heap, size_t bytes, bool published, gw_span *span, gw_error *err)
{
    arena *a = GW_OWNER(heap, arena, heap);
    const pool *p = &a->pools[published];
    a->failure.status = GW_OK;
    span->data =
        mallocx(bytes, MALLOCX_ARENA(p->index) | MALLOCX_TCACHE_NONE | MALLOCX_ALIGN(ALIGNMENT));
    span->region = span->data ? gw_regions_from(&p->regions, span->data) : NULL;
    if (span->data) {
        GW_UNPOISON(span->data, bytes);
        return GW_OK;
    }
    if (a->failure.status)
        return gw_fail(err, GW_ERR_LIMIT, "%s", a->failure.text);
    return gw_fail(err, GW_ERR_LIMIT, "out of memory for a block of %s, in regions of at most %s",
                   gw_size_text(bytes).text, gw_size_text(p->largest).text);
}

static void give(gw_heap *heap, gw_span span)
{
    (void)heap;
    GW_POISON(span.data, sallocx(span.data, 0));
    dallocx(span.data, MALLOCX_TCACHE_NONE);
}

/*
 * Small growth passes unchecked: reading the kernel's figures costs more than a small tensor does.
 */
static gw_status afford(gw_heap *heap, uint64_t bytes, uint32_t alongside, gw_error *err)
{
    arena *a = GW_OWNER(heap, arena, heap);
    uint64_t needed = bytes * a->config.sharers;
    if (needed >= a->afforded && needed - a->afforded < UNCHECKED_GROWTH)
        return GW_OK;
    if (gw_room_check(needed, a->most_afforded, alongside, err))
        return err->status;
    a->afforded = needed;
    a->most_afforded = GW_MAX(a->most_afforded, needed);
    return GW_OK;
}

gw_status gw_arena_open(const gw_arena_config *config, gw_heap **heap, gw_error *err)
{
    arena *a = calloc(1, sizeof *a);
    if (!a)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    a->heap = (gw_heap){.take = take, .give = give, .afford = afford};
    a->config = *config;
    a->registering = config->rdma;
    if (open_pool(a, false, err) || open_pool(a, true, err)) {
        gw_arena_close(&a->heap);
        return err->status;
    }
    *heap = &a->heap;
    return GW_OK;
}

void gw_arena_close(gw_heap *heap)
{
    if (!heap)
        return;
    arena *a = GW_OWNER(heap, arena, heap);
    for (pool *p = a->pools; p < a->pools + GW_LENGTH(a->pools); p++) {
        if (p->made)
            configure(p, "destroy", NULL, 0);
        for (gw_region *region; (region = gw_regions_pop(&p->regions));)
            free_region(a, region);
        gw_buf_free(&p->regions);
    }
    free(a);
}

void gw_release_freed(void)
{
    char name[32];
    unsigned index;
    if (mallctl("thread.arena", &index, &(size_t){sizeof index}, NULL, 0))
        return;
    snprintf(name, sizeof name, "arena.%u.purge", index);
    mallctl(name, NULL, NULL, NULL, 0);
}
