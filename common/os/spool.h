/*
 * Output that never holds up the thread that makes it. Records wait in a ring of a fixed size for a
 * thread that may block, and that exists only while there is something to write. A full ring drops
 * its oldest records, since the last ones say how things ended.
 */
#ifndef GW_COMMON_OS_SPOOL_H
#define GW_COMMON_OS_SPOOL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/clock.h"

enum { GW_SPOOL_RECORD = 8192 }; /* the largest record, in bytes */

typedef struct gw_spool gw_spool;

/* Runs on the spool's thread. `dropped` records were lost just before this one. */
typedef void gw_spool_writer(gw_spool *spool, const void *record, size_t bytes, uint64_t dropped);

struct gw_spool {
    const char *name; /* of the thread */
    gw_spool_writer *write;
    char *ring;
    size_t capacity;

    pthread_mutex_t lock; /* guards the rest, and the ring's contents */
    pthread_cond_t changed;
    size_t start, used;
    uint64_t dropped;
    bool has_thread, writing;
    void (*release)(gw_spool *spool); /* set once it is closed */
};

/* The ring is borrowed, and must be larger than any record. */
void gw_spool_init(gw_spool *spool, const char *name, gw_spool_writer *write, char *ring,
                   size_t capacity);

/* Any thread may call these two. Only if no thread can be started does the caller write. */
void gw_spool_put(gw_spool *spool, const void *record, size_t bytes);

/* Waits at most `patience` for every record to be written, and says whether they were. */
bool gw_spool_flush(gw_spool *spool, gw_time patience);

/* Drops what is left. `release` may free the spool; it is called once no write is under way. */
void gw_spool_close(gw_spool *spool, void (*release)(gw_spool *spool));

#endif
