/* A gw_client: a trainer, the event loop that drives it, and what the program's threads share. */
#ifndef GW_CLIENT_RUNTIME_CLIENT_H
#define GW_CLIENT_RUNTIME_CLIENT_H

#include "client/device/devices.h"
#include "client/runtime/last_round.h"
#include "client/runtime/progress.h"
#include "common/os/timeline.h"
#include "common/transport/dial.h"

struct gw_client {
    /* Fixed once gw_connect() has returned. */
    unsigned fork_depth;
    gw_settings settings;
    gw_logger log;
    gw_rdma *rdma;     /* NULL if it is not in use */
    gw_shared *shared; /* memory that servers on this host can read; may be NULL */

    /* These have their own locks. */
    gw_progress progress;
    gw_devices devices;

    /* The event loop's. */
    gw_loop loop;
    gw_net_dialer dialer;
    gw_trainer trainer;
    gw_timeline *timeline; /* may be NULL */
    gw_task ticker, interrupter;
    _Atomic bool interrupted; /* `interrupter` has been posted, and has yet to run */

    /* Guards the rest, and the fields of tensors and registered buffers that say so. */
    pthread_mutex_t lock;
    gw_link tensors;
    gw_link requests, spare_requests;
    gw_buf pinned; /* a region set, of the regions of memory.c's buffers */
    gw_last_round last_round;

    _Atomic bool warned_of_bouncing; /* that a buffer could not be registered */
};

/*
 * Refuses NULL, and use in a forked child. Every call starts with this, before it touches the
 * client.
 */
gw_status gw_check_client(const gw_client *client, const char *call);

#endif
