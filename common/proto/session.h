/*
 * The connection of a trainer or a server to the coordinator: joining, heartbeats, redialling and
 * the end of the job. It does no I/O.
 */
#ifndef GW_COMMON_PROTO_SESSION_H
#define GW_COMMON_PROTO_SESSION_H

#include "common/config/settings.h"
#include "common/os/identity.h"
#include "common/proto/channel.h"
#include "common/proto/discovery.h"

/*
 * Protocol logic reaches the clock and the network only through this, so the simulator can run it.
 */
typedef struct gw_context {
    gw_settings *settings;
    gw_logger *log;
    const gw_time *now;
    gw_dialer *dialer;
    gw_identity identity;
} gw_context;

typedef struct gw_session gw_session;

typedef struct gw_session_events {
    /*
     * Called once, when the coordinator admits this member. The job-wide settings are now the
     * coordinator's.
     */
    void (*admitted)(gw_session *session);
    void (*message)(gw_session *session, const gw_msg *msg);
    /* Called once, and last. The status is GW_OK after a clean end. */
    void (*ended)(gw_session *session, const gw_error *why);
} gw_session_events;

struct gw_session {
    /* Set by the owner before gw_session_start(). */
    gw_context context;
    const gw_session_events *events;
    gw_role role;
    uint32_t rank; /* a server's is chosen by the coordinator */
    uint32_t engines;
    /* a server's address; an empty host means the one that reaches the coordinator */
    gw_address advertised;
    /* May be NULL. Called before each JOIN until it is admitted, and may change `advertised`. */
    gw_status (*before_join)(gw_session *session, const gw_conn *conn, gw_error *err);

    uint64_t job; /* 0 until admitted */
    uint32_t incarnation;
    bool ended;
    gw_address coordinator_at; /* as last reached */
    gw_discovery discovery;

    gw_channel channel;
    gw_conn *joining; /* the connection that has sent JOIN; ADMIT moves it to `channel` */
    gw_dial *dial;
    /*
     * `heard` is when the coordinator last showed life, and `conn_heard` when anything last arrived
     * on this connection. `stamp` is the coordinator's clock in its last heartbeat.
     */
    gw_time started, dialled, heard, conn_heard, next_beat, next_dial, next_notice, stamp;
    gw_time deferred; /* when the coordinator last told a new server to go on waiting */
    unsigned failures;
    /* For messages: how the coordinator describes itself, and why the last attempt failed. */
    char coordinator_is[384], trouble[512];
    char standby_reason[512]; /* why a standby last said that there is no coordinator */
};

void gw_session_start(gw_session *session);
void gw_session_tick(gw_session *session);
void gw_session_send(gw_session *session, const gw_msg *msg);

/* Tells the session that the coordinator has moved to this address. */
void gw_session_redirect(gw_session *session, const char *address);

/* Ends the session from this side, without a word to the coordinator. */
void gw_session_end(gw_session *session, const gw_error *why);

/* How long to wait before dialling again, after this many failures in a row. */
gw_time gw_backoff(const gw_settings *settings, unsigned failures);

#endif
