/*
 * Memory that other processes on this host can be given to read: regions of one sparse memory
 * file. Thread-safe. A forked child gets private pages, so that its writes stay its own.
 */
#ifndef GW_COMMON_OS_SHARED_H
#define GW_COMMON_OS_SHARED_H

#include "common/os/region.h"

typedef struct gw_shared gw_shared;

/* NULL if the system has no memory files. Every function takes NULL. */
gw_shared *gw_shared_open(void);

/* Every region must have been unmapped. */
void gw_shared_close(gw_shared *shared);

/* As gw_pages_map() of region->bytes, and falls back to that. The region must not move. */
bool gw_shared_map(gw_shared *shared, gw_region *region);
void gw_shared_unmap(gw_shared *shared, gw_region *region);

/* Takes a region out of a detached file but leaves it mapped, for gw_pages_unmap() to end later. */
void gw_shared_forget(gw_shared *shared, gw_region *region);

/* From now on, what this process writes to its regions no longer reaches the readers. */
void gw_shared_detach(gw_shared *shared);

/* A new read-only descriptor of the file, to pass to a peer and then to gw_fd_close(); or -1. */
int gw_shared_export(const gw_shared *shared);

/* A file that no holder can shrink under a mapping, for gw_fd_close(); or -1 with errno set. */
int gw_sealed_file(const char *name, uint64_t bytes);

/* The size of a sealed file, or 0 if the descriptor is anything else. */
uint64_t gw_sealed_size(int fd);

/* ---- The reader's side. One thread uses a window. ---- */

typedef struct gw_window {
    const char *base;
    uint64_t mapped, size;
} gw_window;

/*
 * Maps a peer's shared memory file. The descriptor may be closed afterwards. Sets errno if it
 * fails.
 */
bool gw_window_open(gw_window *window, int fd);
void gw_window_close(gw_window *window);

/*
 * The peer's memory at `offset`. NULL, with errno set, if it cannot be mapped; ERANGE says that it
 * is outside the file. If the window has to grow, earlier pointers into it become invalid.
 */
const void *gw_window_at(gw_window *window, uint64_t offset, uint64_t bytes);

#endif
