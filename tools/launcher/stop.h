/* The signals that have asked `gradwire run` to stop, in any of its tasks. */
#ifndef GW_TOOLS_LAUNCHER_STOP_H
#define GW_TOOLS_LAUNCHER_STOP_H

#include <stdbool.h>

#include "common/base/clock.h"

typedef struct gw_stop {
    unsigned signals; /* how many separate requests there have been */
    int first_signal;
    gw_time signalled_at; /* the latest of them */
    bool ctrl_c;          /* one was SIGINT, so trainers get SIGINT in place of SIGTERM */
    bool hurried;         /* a later one was SIGINT, so trainers get no grace period */
} gw_stop;

/* Notes a signal. Returns false, and notes nothing, if it only repeats the latest request. */
bool gw_stop_note(gw_stop *stop, int number, gw_time now);

#endif
