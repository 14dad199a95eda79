/* What the files of the shm transport share. */
#ifndef GW_COMMON_TRANSPORT_SHM_PRIVATE_H
#define GW_COMMON_TRANSPORT_SHM_PRIVATE_H

#include <stdalign.h>
#include <stdatomic.h>

#include "common/transport/shm/shm.h"

enum { GW_SHM_RING = 1 << 20 };

typedef enum { GW_SHM_AWAKE, GW_SHM_WANTS_INPUT, GW_SHM_WANTS_ROOM } gw_shm_sleep;

/* What one side publishes to the other. The counts only grow. */
typedef struct gw_shm_side {
    alignas(64) _Atomic uint64_t written; /* bytes put into this side's ring */
    _Atomic uint64_t released;            /* offers of the peer's that it has read */
    _Atomic uint32_t closed;
    alignas(64) _Atomic uint64_t consumed; /* bytes taken from the peer's ring */
    _Atomic uint32_t sleep; /* gw_shm_sleep; the peer clears it as it wakes this side */
} gw_shm_side;

/* The memory that both sides map. In each pair, the calling side's comes first. */
typedef struct gw_shm_pages {
    gw_shm_side sides[2];
    alignas(4096) char rings[2][GW_SHM_RING];
} gw_shm_pages;

typedef struct gw_shm_lane {
    gw_base_conn base;
    gw_watch watch;
    gw_poller poller;
    bool serving;
    gw_error *no_mapping; /* the caller's; NULL when serving */

    /* These three are needed only until the peer's greeting has arrived. */
    const gw_shared *memory;
    uint8_t ticket[GW_NONCE_BYTES];
    void (*ready)(void *owner);

    gw_shm_pages *pages;
    gw_window window; /* on the peer's shared memory */
    bool offering;    /* the peer has a window on ours */

    uint64_t written, consumed, released, releases_seen;
    bool blocked;          /* for want of room in the ring */
    bool streaming;        /* the frame of the first pending send is in the ring */
    uint32_t payload_sent; /* bytes of its payload that have followed */
    gw_fifo offers;        /* cookies of offered payloads that the peer has not released */

    gw_msg arriving;
    char *payload_at;
    size_t payload_left;
    char frame[GW_FRAME_BYTES + GW_MAX_LANE_BODY + sizeof(uint64_t)];
} gw_shm_lane;

/* data.c. Makes a lane that owns the socket. On failure closes that and returns NULL. */
gw_shm_lane *gw_shm_lane_new(gw_loop *loop, int fd, void (*greeted)(gw_watch *, uint32_t));

/* Starts the data path, once `pages` is set. */
void gw_shm_lane_start(gw_shm_lane *lane);

/* setup.c. Ends the lane, since a mapping has failed with this errno, and tells the peer. */
void gw_shm_mapping_failed(gw_shm_lane *lane, int code);

/* Ends the lane, since one of the peer's mappings has failed with this errno. */
void gw_shm_peer_mapping_failed(gw_shm_lane *lane, int code);

#endif
