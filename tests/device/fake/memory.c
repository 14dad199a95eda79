/*
 * Device addresses lie in a range that the CPU cannot touch, and their contents in `cells`. Once a
 * block is exposed, pages that a NIC can pin stand behind its addresses, and are also mapped in
 * `bar`. What differs between the two is a write by the NIC that has not been flushed.
 */
#include "tests/device/fake/machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include "common/base/list.h"

#define ARENA ((size_t)2 << 30)
enum { MAX_BLOCKS = 4096, SKEW = 512 /* real allocations do not start on a page */ };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fake_block blocks[MAX_BLOCKS], *blocks_end = blocks;
static char *addresses, *cells, *bar;
static uint64_t last_id;

static char *map(void *at, size_t bytes, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    char *mapped = mmap(at, bytes, protection, flags, -1, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static size_t offset_of(const void *address)
{
    return (uintptr_t)address - (uintptr_t)addresses;
}

static size_t start_of(const fake_block *block)
{
    return offset_of(block->base) / FAKE_GRANULE * FAKE_GRANULE;
}

static size_t whole_granules(size_t bytes)
{
    return (bytes + FAKE_GRANULE - 1) / FAKE_GRANULE * FAKE_GRANULE;
}

static size_t room_of(const fake_block *block)
{
    return whole_granules(offset_of(block->base) + block->bytes) - start_of(block);
}

static fake_block *find(const void *address, bool reservation)
{
    for (fake_block *block = blocks; block < blocks_end; block++)
        if ((uintptr_t)address - (uintptr_t)block->base < block->bytes &&
            (block->kind == FAKE_RESERVED) == reservation)
            return block;
    return NULL;
}

static char *first_fit(size_t bytes)
{
    size_t at = 0, room = whole_granules(bytes + SKEW);
    for (const fake_block *block = blocks; block < blocks_end;) {
        bool clash = block->kind != FAKE_PINNED && start_of(block) < at + room &&
                     at < start_of(block) + room_of(block);
        at = clash ? start_of(block) + room_of(block) : at;
        block = clash ? blocks : block + 1;
    }
    return bytes < ARENA && at + room <= ARENA ? addresses + at : NULL;
}

void *fake_allocate(fake_kind kind, int ordinal, size_t bytes, void *at)
{
    pthread_mutex_lock(&lock);
    if (!addresses) {
        addresses = map(NULL, ARENA, PROT_NONE);
        cells = map(NULL, ARENA, PROT_READ | PROT_WRITE);
        bar = map(NULL, ARENA, PROT_NONE);
    }
    CHECK(blocks_end < blocks + MAX_BLOCKS);
    char *base = kind == FAKE_PINNED   ? map(NULL, bytes, PROT_READ | PROT_WRITE)
                 : kind == FAKE_MAPPED ? at
                                       : first_fit(bytes);
    if (base && kind == FAKE_PLAIN)
        base += SKEW;
    if (base)
        *blocks_end++ = (fake_block){kind, ordinal, base, bytes, ++last_id, false};
    if (base && kind != FAKE_PINNED && kind != FAKE_RESERVED)
        memset(cells + offset_of(base), 0xff, bytes); /* NaNs */
    pthread_mutex_unlock(&lock);
    return base;
}

bool fake_release(void *base)
{
    pthread_mutex_lock(&lock);
    fake_block *block = find(base, false);
    bool found = block && block->base == base;
    if (found && block->kind == FAKE_PINNED)
        munmap(base, block->bytes);
    if (found && block->exposed)
        map(addresses + start_of(block), room_of(block), PROT_NONE);
    if (found)
        *block = *--blocks_end;
    pthread_mutex_unlock(&lock);
    return found;
}

fake_block fake_block_at(const void *address)
{
    pthread_mutex_lock(&lock);
    const fake_block *found = find(address, false);
    fake_block block = found ? *found : (fake_block){0};
    pthread_mutex_unlock(&lock);
    return block;
}

bool fake_on_device(const void *address, size_t bytes)
{
    for (const char *at = address; at < (const char *)address + bytes;) {
        fake_block block = fake_block_at(at);
        if (block.kind == FAKE_NONE || block.kind == FAKE_PINNED)
            return false;
        at = block.base + block.bytes;
    }
    return true;
}

/* Cuts `*bytes` to the end of the block. NULL for host memory. */
static const fake_block *reach(const char *address, size_t *bytes)
{
    if (offset_of(address) >= ARENA)
        return NULL;
    const fake_block *block = find(address, false);
    CHECK_THAT(block, "the device touched %p, which is not allocated", (const void *)address);
    *bytes = GW_MIN(*bytes, (size_t)(block->base + block->bytes - address));
    return block;
}

static const char *readable(const fake_block *block, const char *address, size_t bytes)
{
    size_t at = offset_of(address);
    if (!block->exposed)
        return cells + at;
    CHECK_THAT(!fake_needs_flush || memcmp(cells + at, bar + at, bytes) == 0,
               "the device read %p after a NIC wrote it, with no flush", (const void *)address);
    return bar + at;
}

void fake_move(void *to, const void *from, size_t bytes)
{
    pthread_mutex_lock(&lock);
    for (size_t done = 0, size; (size = bytes - done); done += size) {
        const char *source = (const char *)from + done;
        char *target = (char *)to + done;
        const fake_block *read = reach(source, &size), *written = reach(target, &size);
        source = read ? readable(read, source, size) : source;
        memmove(written ? cells + offset_of(target) : target, source, size);
        if (written && written->exposed)
            memmove(bar + offset_of(target), source, size);
    }
    pthread_mutex_unlock(&lock);
}

void fake_flush(int ordinal)
{
    pthread_mutex_lock(&lock);
    for (const fake_block *block = blocks; block < blocks_end; block++)
        if (block->exposed && block->ordinal == ordinal)
            memcpy(cells + offset_of(block->base), bar + offset_of(block->base), block->bytes);
    pthread_mutex_unlock(&lock);
}

static void expose(fake_block *block)
{
    size_t at = start_of(block), room = room_of(block);
    int fd = memfd_create("fake-device", MFD_CLOEXEC), flags = MAP_SHARED | MAP_FIXED;
    CHECK(fd >= 0 && ftruncate(fd, (off_t)room) == 0);
    CHECK(mmap(addresses + at, room, PROT_NONE, flags, fd, 0) != MAP_FAILED);
    CHECK(mmap(bar + at, room, PROT_READ | PROT_WRITE, flags, fd, 0) != MAP_FAILED);
    close(fd);
    memcpy(bar + at, cells + at, room);
    block->exposed = true;
}

/* For a mapping, this takes in everything that is mapped in its reservation. */
void fake_device_peer_window(void *memory, bool open)
{
    pthread_mutex_lock(&lock);
    const fake_block *named = find(memory, false), *reservation = find(memory, true);
    for (fake_block *block = blocks; block < blocks_end; block++) {
        bool sibling = block->kind == FAKE_MAPPED && find(block->base, true) == reservation;
        if (block != named && !sibling)
            continue;
        if (!block->exposed)
            expose(block);
        CHECK(!mprotect(addresses + start_of(block), room_of(block),
                        open ? PROT_READ | PROT_WRITE : PROT_NONE));
    }
    pthread_mutex_unlock(&lock);
}
