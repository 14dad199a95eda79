/*
 * What protocol logic knows of the network: connections that carry messages, and a way to dial.
 * tcp, rdma, shm and the simulator implement it. Everything here runs on the connection's own
 * thread, never blocks, and never calls back from inside a call.
 */
#ifndef GW_COMMON_PROTO_CONN_H
#define GW_COMMON_PROTO_CONN_H

#include "common/config/settings.h"
#include "common/os/net.h"
#include "common/os/region.h"
#include "common/proto/wire.h"

/* A message's payload. It is borrowed until `sent` returns the cookie, or the connection ends. */
typedef struct gw_payload {
    gw_span span;
    gw_remote target; /* for DATA: the receive buffer that the engine has granted */
    void *cookie;
} gw_payload;

/* What a connection reports to its owner. Any of these handlers may close it. */
typedef struct gw_conn_events {
    /* Says where an arriving payload belongs. False means that the peer broke the protocol. */
    bool (*place)(void *owner, const gw_msg *msg, gw_span *span);
    /*
     * A message has arrived. They come in order, except that one with a payload above
     * GW_INLINE_BYTES may come early or late.
     */
    void (*message)(void *owner, const gw_msg *msg);
    /* The payload with this cookie is no longer needed. */
    void (*sent)(void *owner, void *cookie);
    /* The connection broke, and is already as after gw_conn_close(). */
    void (*closed)(void *owner, const gw_error *why);
} gw_conn_events;

typedef struct gw_conn gw_conn;

/* What a transport can do. Code outside common/transport tests these, and never the name. */
typedef enum {
    /* Payloads do not pass through the kernel's network stack. */
    GW_CAP_KERNEL_BYPASS = 1,
    /* The peer is on this host, and reads payloads straight from this process's memory. */
    GW_CAP_SAME_HOST = 2,
    /* A NIC transfers payloads, without a copy if their region is registered with it. */
    GW_CAP_REGISTRATION = 4
} gw_capability;

typedef struct gw_transport_ops {
    const char *name; /* for logs and reports only */
    /*
     * Queues a message, to leave with others before the thread sleeps. Failures arrive as `closed`.
     */
    void (*send)(gw_conn *conn, const gw_msg *msg, const gw_payload *payload);
    /* The address and key with which the peer can write this memory. */
    gw_remote (*expose)(gw_conn *conn, gw_span span);
    /* On return, no transfer touches any payload or placed memory, and no event follows. */
    void (*close)(gw_conn *conn);
    /* While paused, only a bounded number of further payloads arrive, and sending may stop too. */
    void (*pause)(gw_conn *conn, bool paused);
    /*
     * NULL without GW_CAP_SAME_HOST. Returns the peer's shared memory at this offset, or NULL. The
     * pointer is valid until the handler returns, or a later call maps more of that memory.
     */
    const void *(*reach)(gw_conn *conn, uint64_t offset, uint64_t bytes);
    /* With GW_CAP_REGISTRATION: whether the region is registered with this connection's NIC. */
    bool (*is_registered)(gw_conn *conn, const gw_region *region);
    uint32_t capabilities; /* of gw_capability */
} gw_transport_ops;

struct gw_conn {
    const gw_transport_ops *ops;
    const gw_conn_events *events;
    void *owner;
    uint64_t activity; /* changes whenever something arrives, part of a payload included */
    gw_address local, peer;
    gw_site_id site; /* of an accepted connection: the site whose token it proved, or zeros */
    bool loopback;
    bool encrypted; /* by TLS */
    bool exposed;   /* of a dialled tcp connection: the peer listens beyond loopback */
    bool zero_copy; /* the peer can reach this side's shared memory */
    bool eager;     /* its owner uses payloads as they arrive, so they belong in the cache */
    bool guarded;   /* set by an owner that distrusts the peer: limits bodies and unread answers */
    const char *device; /* the NIC of a dialled rdma connection; valid as long as its dialer */
    bool on_fallback;   /* a better rdma path is down or in doubt */
};

static inline bool gw_conn_can(const gw_conn *conn, gw_capability capability)
{
    return conn->ops->capabilities & capability;
}

/* Makes `owner` the receiver of the connection's events. */
static inline void gw_conn_adopt(gw_conn *conn, const gw_conn_events *events, void *owner)
{
    conn->events = events;
    conn->owner = owner;
}

static inline void gw_conn_send(gw_conn *conn, const gw_msg *msg)
{
    conn->ops->send(conn, msg, NULL);
}

/*
 * Closes `*conn`, if any, and sets it to NULL. What is queued is still sent if that needs no wait.
 */
static inline void gw_conn_close(gw_conn **conn)
{
    if (*conn)
        (*conn)->ops->close(*conn);
    *conn = NULL;
}

typedef struct gw_dial gw_dial;

typedef struct gw_dial_request {
    gw_address address;
    gw_purpose purpose;
    uint32_t engine;    /* within its server */
    uint32_t transport; /* gw_transport_choice */
    bool avoid_rdma;  /* under auto: stay on tcp, unless a path is left that has not just failed */
    bool no_fallback; /* fail rather than take a fallback rdma path */
    gw_error *no_shm; /* may be NULL; set if shm should have worked and did not */
    gw_time timeout;
    /*
     * Called once. The owner must adopt `conn`, and `why` then says what kept it from being rdma,
     * if anything. If `conn` is NULL, GW_ERR_REFUSED and GW_ERR_LIMIT mean that trying again will
     * not help.
     */
    void (*done)(void *owner, gw_conn *conn, const gw_error *why);
    void *owner;
} gw_dial_request;

typedef struct gw_dialer {
    /* Connects and authenticates. NULL if memory ran out. */
    gw_dial *(*dial)(struct gw_dialer *dialer, const gw_dial_request *request);
    void (*cancel)(gw_dial *dial);
} gw_dialer;

static inline void gw_dial_cancel(gw_dialer *dialer, gw_dial **dial)
{
    if (*dial)
        dialer->cancel(*dial);
    *dial = NULL;
}

#endif
