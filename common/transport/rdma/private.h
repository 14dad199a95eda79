/* The structs that the files of the rdma transport share. */
#ifndef GW_COMMON_TRANSPORT_RDMA_PRIVATE_H
#define GW_COMMON_TRANSPORT_RDMA_PRIVATE_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>

#include "common/os/route.h"
#include "common/transport/rdma/rdma.h"

enum {
    GW_RDMA_MESSAGE = GW_INLINE_BYTES + 4096, /* one SEND: an envelope, then whole frames */
    GW_RDMA_DEPTH = 16,                       /* receives, and send buffers, of a lane at most */
    GW_RDMA_MIN_DEPTH = 4,                    /* fewer, and returning credits would never end */
    GW_RDMA_BOUNCES = 16,
    GW_REMOTE_BYTES = 12, /* a gw_remote in a message */
    GW_MAX_NICS = 64
};
_Static_assert(GW_RDMA_MESSAGE >= GW_MAX_LANE_BODY + 256, "any lane frame fits a message");

/* The start of every SEND. It carries the flow control. */
typedef struct gw_rdma_header {
    uint32_t credits;  /* receives that the sender has posted again, each good for one more SEND */
    uint32_t releases; /* offered payloads that have been read, oldest first */
} gw_rdma_header;

/* The private data of a connect; an accept has only `depth`. */
typedef struct gw_rdma_greeting {
    uint32_t depth;
    uint8_t ticket[GW_NONCE_BYTES];
} gw_rdma_greeting;

typedef struct gw_device {
    struct ibv_context *verbs; /* librdmacm's, and so shared by the whole process */
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    uint32_t index;
    bool iwarp;
    const char *name;
    _Atomic(const char *) lost; /* why it is of no more use, or NULL */
} gw_device;

/* One address of one port. */
typedef struct gw_nic {
    struct ibv_context *verbs;
    char name[IBV_SYSFS_NAME_MAX];
    uint8_t port;
    gw_origin origin;
    gw_nic_facts facts;
} gw_nic;

struct gw_rdma {
    const gw_settings *settings;
    pthread_mutex_t lock; /* guards the next three */
    gw_device devices[GW_MAX_DEVICES];
    uint32_t device_count;
    size_t pinned;
    bool fork_safe; /* the kernel copies pinned pages at fork */

    gw_nic nics[GW_MAX_NICS];
    uint32_t nic_count;
    gw_locality process, anchor; /* a trainer wants the NICs nearest to the anchor */
    char caveat[GW_ERROR_BYTES];

    const gw_nic *served[GW_MAX_RAILS]; /* a server's: one address of each port */
    uint32_t served_count;
    char chosen[GW_ERROR_BYTES];
};

#define GW_DEVICE_GONE "it failed or was removed"

/* An RDMA interface's use of one device. */
typedef struct gw_rail {
    gw_rdma_iface *iface;
    gw_device *device; /* NULL while unused */
    struct ibv_comp_channel *channel;
    gw_watch completions, alarms;

    struct ibv_srq *srq;
    gw_region srq_buffers;

    gw_region bounce_buffers;
    void *bounces[GW_RDMA_BOUNCES]; /* the free bounce buffers */
    uint32_t bounce_count;
    gw_link bounce_waiters; /* lanes that wait for a bounce buffer */
} gw_rail;

/* What lets a caller that has proved the token connect, once to each listener. */
typedef struct gw_ticket {
    uint8_t secret[GW_NONCE_BYTES];
    gw_time expires;
    uint32_t used; /* a bit for each listener */
} gw_ticket;

typedef struct gw_rdma_listener {
    const gw_nic *nic;
    struct rdma_cm_id *id;
    gw_device *device;
    char address[GW_ADDRESS_BYTES];
} gw_rdma_listener;

struct gw_rdma_iface {
    gw_rdma *rdma;
    gw_loop *loop;
    struct rdma_event_channel *channel;
    gw_watch watch;
    gw_task ticker;
    gw_rail rails[GW_MAX_DEVICES];
    gw_link lanes;
    uint32_t lane_count;
    char retired[GW_ERROR_BYTES]; /* why the interface is out of service, or empty */
    gw_fifo failures;             /* of paths, oldest first */

    gw_rdma_listener listeners[GW_MAX_RAILS]; /* the preferred one first */
    uint32_t listener_count;
    bool listening; /* false until the first offer; the listeners are then only bound */
    char offer[GW_ERROR_BYTES];
    uint32_t depth, max_lanes;
    uint32_t shares;    /* how many more lanes the shared receive queue is enough for */
    gw_ticket *tickets; /* a ring of max_lanes */
    uint32_t next_ticket;
    void (*accepted)(void *owner, gw_conn *conn);
    void *owner;
};

/* A work request on the send queue. */
typedef struct gw_posted {
    enum ibv_wr_opcode opcode;
    bool signalled;
    void *cookie, *bounce;
} gw_posted;

/* A payload that the peer has offered, to be fetched with a READ. */
typedef struct gw_fetch {
    gw_msg msg;
    gw_span place;
    gw_remote from;
} gw_fetch;

typedef struct gw_rdma_lane {
    gw_base_conn base;
    gw_rdma_iface *iface;
    gw_rail *rail;
    gw_link in_iface, in_process, in_bounce_waiters;
    struct rdma_cm_id *id;
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    struct ibv_srq *srq; /* its rail's, or NULL if it has receives of its own */
    bool serving;        /* the accepting side */
    gw_rdma_path path;   /* of the calling side */
    gw_rdma_greeting greeting;
    void (*ready)(void *owner);

    gw_poller poller; /* from a completion event until the loop sleeps again */
    struct ibv_wc peeked;
    bool has_peeked;

    /* Set by whichever thread read the device's event; see alarms.c. */
    _Atomic int alarm; /* 1 + an ibv_event_type */
    _Atomic bool drained;

    gw_region buffers; /* GW_RDMA_DEPTH to send from, then the receives unless they are shared */
    uint32_t depth, max_inline;
    uint32_t queue_free;        /* send-queue slots; one comes back only when it is polled */
    uint32_t sends, sends_done; /* SENDs posted and completed; the first picks the send buffer */
    uint32_t credits;           /* receives that the peer has posted for us */
    uint32_t unsignalled, max_unsignalled; /* requests at the end of the send queue */
    /* What the next SEND is to return to the peer. */
    gw_rdma_header owed;
    gw_fifo posted, offers, fetches; /* of gw_posted, cookies and gw_fetch */
    size_t fetches_posted;
} gw_rdma_lane;

/* A work request's id is a receive's buffer, or 0 for anything on the send queue. */
static inline void *gw_receive_buffer(const struct ibv_wc *completion)
{
    return (void *)(uintptr_t)completion->wr_id; /* NOLINT(performance-no-int-to-ptr) */
}

/*
 * Whether the interface is retired or the lane's device is lost. Memory that was allocated since
 * has no key for this lane, so it must not post anything more.
 */
static inline bool gw_rdma_lane_is_unusable(const gw_rdma_lane *lane)
{
    return *lane->iface->retired || (lane->rail && lane->rail->device && lane->rail->device->lost);
}

static inline const struct ibv_mr *gw_key_of(const gw_rail *rail, const gw_region *region)
{
    return region ? (const struct ibv_mr *)region->keys[rail->device->index] : NULL;
}

#endif
