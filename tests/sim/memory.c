#include "tests/sim/memory.h"

#include <stdlib.h>

#include "tests/sim/server.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

typedef struct sim_memory {
    gw_region region;
    unsigned transfers; /* that may still touch it */
} sim_memory;

/* Shared buffers, by number. */
enum { MAX_SHARED = 1 << 16 };
static const char *shared[MAX_SHARED], *originals[MAX_SHARED];
static bool given_back[MAX_SHARED];
static size_t shared_count;

void sim_memory_reset(void)
{
    shared_count = 0;
}

static sim_memory *memory_of(gw_span span)
{
    return GW_OWNER(span.region, sim_memory, region);
}

gw_span sim_memory_new(size_t bytes)
{
    sim_memory *memory = sim_calloc(sizeof *memory + bytes);
    memory->region.base = memory + 1;
    memory->region.bytes = bytes;
    return (gw_span){memory->region.base, &memory->region};
}

/* The upper half of a shared buffer's offset is its number. */
gw_span sim_memory_new_shared(size_t bytes)
{
    gw_span span = sim_memory_new(bytes);
    gw_region *region = &memory_of(span)->region;
    SIM_REQUIRE(shared_count < MAX_SHARED, "too many buffers are shared");
    region->shared = region;
    region->offset = (uint64_t)shared_count << 32;
    given_back[shared_count] = false;
    originals[shared_count] = NULL;
    shared[shared_count++] = region->base;
    return span;
}

void sim_memory_keep_original(gw_span span)
{
    if (gw_span_shared(span))
        originals[span.region->offset >> 32] =
            memcpy(sim_alloc(span.region->bytes + 1), span.region->base, span.region->bytes);
}

void sim_memory_abandon(gw_span span)
{
    if (!gw_span_shared(span) || !shared[span.region->offset >> 32])
        return;
    shared[span.region->offset >> 32] =
        memcpy(sim_alloc(span.region->bytes + 1), span.region->base, span.region->bytes);
    memory_of(span)->region.shared = NULL;
}

/*
 * A server that has yet to hear of its eviction, or that its partitions have moved, may read a
 * buffer after its request has ended. That is harmless, since it can publish nothing.
 */
const void *sim_memory_reach(const sim_process *server, const sim_process *trainer, uint64_t offset)
{
    SIM_REQUIRE(!given_back[offset >> 32] || server->harm || sim_server_is_behind(server, trainer),
                "an engine reads a gradient whose request has ended");
    tally.deposed_reads += given_back[offset >> 32];
    tally.zero_copy_reads++;
    if (originals[offset >> 32] && sim_server_is_behind(server, trainer))
        return originals[offset >> 32] + (uint32_t)offset;
    return shared[offset >> 32] + (uint32_t)offset;
}

void sim_memory_free(gw_span span, const char *what)
{
    if (!span.region)
        return;
    SIM_REQUIRE(!memory_of(span)->transfers, "%s was given up during a transfer", what);
    if (gw_span_shared(span))
        given_back[span.region->offset >> 32] = true;
    sim_memory_abandon(span);
    free(memory_of(span));
}

/* A span with no region is the product's own, such as a batch of rows, and is not tracked. */
void sim_memory_hold(gw_span span, uint32_t bytes)
{
    if (!span.region)
        return;
    size_t offset = (size_t)((char *)span.data - (char *)span.region->base);
    SIM_REQUIRE(offset <= span.region->bytes && bytes <= span.region->bytes - offset,
                "a transfer reaches outside its buffer");
    memory_of(span)->transfers++;
}

void sim_memory_let_go(gw_span span)
{
    if (span.region)
        memory_of(span)->transfers--;
}

bool sim_memory_is_held(gw_span span)
{
    return memory_of(span)->transfers;
}
