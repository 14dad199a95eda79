#include "common/os/spool.h"

#include <stdalign.h>
#include <string.h>

#include "common/base/assert.h"
#include "common/base/list.h"
#include "common/os/loop.h"

#define IDLE_LIMIT GW_SECOND /* how long the thread waits for more */

/* ---- The ring, in which each record follows its length. The lock is held. ---- */

static void push(gw_spool *s, const void *data, size_t bytes)
{
    size_t at = (s->start + s->used) % s->capacity, first = GW_MIN(bytes, s->capacity - at);
    memcpy(s->ring + at, data, first);
    memcpy(s->ring, (const char *)data + first, bytes - first);
    s->used += bytes;
}

/* An empty ring starts over, so that its later pages are touched only by a backlog. */
static void pop(gw_spool *s, void *data, size_t bytes)
{
    size_t first = GW_MIN(bytes, s->capacity - s->start);
    memcpy(data, s->ring + s->start, first);
    memcpy((char *)data + first, s->ring, bytes - first);
    s->used -= bytes;
    s->start = s->used ? (s->start + bytes) % s->capacity : 0;
}

static size_t pop_record(gw_spool *s, char record[GW_SPOOL_RECORD])
{
    size_t bytes = 0;
    pop(s, &bytes, sizeof bytes);
    pop(s, record, bytes);
    return bytes;
}

/* ---- Writing. The lock is held, except during a write or a wait. ---- */

/* False once the deadline has passed. */
static bool await_change(gw_spool *s, gw_time deadline)
{
    struct timespec until = {(time_t)(deadline / GW_SECOND), (long)(deadline % GW_SECOND)};
    return !pthread_cond_timedwait(&s->changed, &s->lock, &until);
}

static void write_all(gw_spool *s)
{
    s->writing = true;
    while (s->used) {
        alignas(max_align_t) char record[GW_SPOOL_RECORD];
        size_t bytes = pop_record(s, record);
        uint64_t dropped = s->dropped;
        s->dropped = 0;
        pthread_mutex_unlock(&s->lock);
        s->write(s, record, bytes, dropped);
        pthread_mutex_lock(&s->lock);
    }
    s->writing = false;
    pthread_cond_broadcast(&s->changed);
}

/* Unlocks. If the spool is closed and its thread has ended, it also releases the spool. */
static void leave(gw_spool *s)
{
    bool last = s->release && !s->has_thread;
    pthread_mutex_unlock(&s->lock);
    if (!last)
        return;
    pthread_cond_destroy(&s->changed);
    pthread_mutex_destroy(&s->lock);
    s->release(s);
}

static void *run(void *argument)
{
    gw_spool *s = argument;
    pthread_mutex_lock(&s->lock);
    while (s->used) {
        write_all(s);
        for (gw_time end = gw_clock() + IDLE_LIMIT;
             !s->used && !s->release && await_change(s, end);)
            continue;
    }
    s->has_thread = false;
    leave(s);
    return NULL;
}

static void start_writing(gw_spool *s)
{
    pthread_t thread;
    gw_error ignored;
    s->has_thread = !gw_thread_start(&thread, s->name, run, s, &ignored);
    if (s->has_thread)
        pthread_detach(thread);
    else
        write_all(s);
}

/* ---- The owner's calls ---- */

void gw_spool_init(gw_spool *s, const char *name, gw_spool_writer *write, char *ring,
                   size_t capacity)
{
    pthread_condattr_t monotonic;
    *s = (gw_spool){.name = name, .write = write, .capacity = capacity};
    s->ring = ring;
    pthread_mutex_init(&s->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&s->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

void gw_spool_put(gw_spool *s, const void *record, size_t bytes)
{
    char oldest[GW_SPOOL_RECORD];
    GW_ASSERT(bytes <= GW_SPOOL_RECORD && sizeof bytes + bytes <= s->capacity);
    pthread_mutex_lock(&s->lock);
    for (; s->capacity - s->used < sizeof bytes + bytes; s->dropped++)
        pop_record(s, oldest);
    push(s, &bytes, sizeof bytes);
    push(s, record, bytes);
    if (s->has_thread)
        pthread_cond_broadcast(&s->changed);
    else if (!s->writing)
        start_writing(s);
    pthread_mutex_unlock(&s->lock);
}

bool gw_spool_flush(gw_spool *s, gw_time patience)
{
    pthread_mutex_lock(&s->lock);
    for (gw_time end = gw_clock() + patience; (s->used || s->writing) && await_change(s, end);)
        continue;
    bool written = !s->used && !s->writing;
    pthread_mutex_unlock(&s->lock);
    return written;
}

void gw_spool_close(gw_spool *s, void (*release)(gw_spool *spool))
{
    pthread_mutex_lock(&s->lock);
    s->release = release;
    s->used = 0;
    pthread_cond_broadcast(&s->changed);
    leave(s);
}
