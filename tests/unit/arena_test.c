/* Arenas never give memory back, so what is freed must be used again, or a server would grow. */
#include "server/store/arena.h"
#include "tests/unit/check.h"

enum { BLOCK = 256 << 10, BLOCKS = 1024 };

static uint64_t regions_after_a_round(gw_heap *heap)
{
    static gw_span spans[BLOCKS];
    gw_error err;
    for (size_t i = 0; i < BLOCKS; i++) {
        CHECK_THAT(!heap->take(heap, BLOCK, true, &spans[i], &err), "%s", err.text);
        const char *start = spans[i].region->base, *data = spans[i].data;
        CHECK(data >= start && data + BLOCK <= start + spans[i].region->bytes);
    }
    for (size_t i = 0; i < BLOCKS; i++)
        heap->give(heap, spans[i]);
    return heap->regions;
}

int main(void)
{
    gw_heap *heap = NULL;
    gw_error err;
    CHECK_THAT(!gw_arena_open(&(gw_arena_config){.sharers = 1}, &heap, &err), "%s", err.text);
    uint64_t first = regions_after_a_round(heap);
    for (int round = 0; round < 4; round++) {
        uint64_t now = regions_after_a_round(heap);
        CHECK_THAT(now == first, "%d regions grew to %d", (int)first, (int)now);
    }
    gw_arena_close(heap);
    return 0;
}
