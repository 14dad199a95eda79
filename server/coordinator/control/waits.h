/*
 * Everything that the job is waiting for, in words: for warnings, for the status, and for
 * deadlines.
 */
#ifndef GW_SERVER_COORDINATOR_CONTROL_WAITS_H
#define GW_SERVER_COORDINATOR_CONTROL_WAITS_H

#include "common/base/clock.h"
#include "common/proto/wire.h"

typedef struct gw_coordinator gw_coordinator;

typedef struct gw_wait_note {
    gw_time age;
    bool timed;     /* step_timeout applies; the other waits have deadlines of their own */
    gw_ranks ranks; /* that are waited for */
    char text[GW_MAX_NAME + 512];
} gw_wait_note;

enum { GW_MAX_WAITS = 5 };

/* Returns how many notes it has filled. */
size_t gw_waits_list(const gw_coordinator *c, gw_wait_note notes[GW_MAX_WAITS]);

#endif
