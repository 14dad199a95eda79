/*
 * The thread that makes the event loop's driver calls. Any call can block behind another thread's,
 * and so behind a kernel; the loop has heartbeats to send, and makes none.
 */
#ifndef GW_CLIENT_DEVICE_COPIER_H
#define GW_CLIENT_DEVICE_COPIER_H

#include <stdatomic.h>

#include "client/device/unit.h"

typedef enum {
    GW_CHORE_TO_HOST = GW_TO_HOST,
    GW_CHORE_TO_DEVICE = GW_TO_DEVICE,
    GW_CHORE_FLUSH,
    GW_CHORE_SCAN, /* searches `from` for a NaN or infinity, through a copy on the host */
    GW_CHORE_AWAIT /* an event that the caller's thread has recorded; it is freed */
} gw_chore_kind;

enum { GW_SCANNED_BYTES = 1 << 20 }; /* at a time */

typedef struct gw_chore {
    gw_task done; /* runs on the loop, once the device has let go */
    gw_chore_kind kind;
    gw_unit *unit;
    void *to;
    const void *from;
    size_t bytes;
    gw_dtype dtype; /* of a scan, which leaves in `found` an index, or the count of elements */
    size_t found;

    void *context, *stream, *event;
    pthread_t thread;       /* a handle can mean one stream for each thread */
    _Atomic bool abandoned; /* ends a GW_CHORE_AWAIT early */
    int code;               /* the driver's verdict */
} gw_chore;

typedef struct gw_copier {
    gw_loop *loop;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    gw_link queue;
    bool running, stopping;
} gw_copier;

gw_status gw_copier_start(gw_copier *copier, gw_loop *loop, gw_error *err);

/* Chores start in order, and a unit's copies in one direction also end in order. */
void gw_copier_add(gw_copier *copier, gw_chore *chore);

/* Returns when every chore has been posted back. Does nothing if it never started. */
void gw_copier_stop(gw_copier *copier);

#endif
