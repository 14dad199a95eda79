/*
 * The job's trainers and servers, and the sending of messages to them.
 *
 * A coordinator that can be replaced must say nothing that its successor would not know. So in a
 * logged job, numbered messages, ADMIT and END are held back here until the state is stored.
 */
#ifndef GW_SERVER_COORDINATOR_MEMBERS_MEMBERS_H
#define GW_SERVER_COORDINATOR_MEMBERS_MEMBERS_H

#include "common/base/clock.h"
#include "common/proto/channel.h"
#include "common/proto/conn.h"
#include "common/proto/view.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/callers.h"

/* How much of a member's state is stored, and what waits for the rest. */
typedef struct gw_member_logged {
    gw_conn *joining;            /* a new connection, which waits for its ADMIT or END */
    bool begun;                  /* this incarnation has been written */
    uint64_t recorded, received; /* channel.received as last written, and as safely stored */
    size_t releasing;            /* withheld bytes that are in the write under way */
    uint64_t acked, digest;      /* channel.acked and the record's digest, as last written */
    bool progress_changed;       /* its attached state or iteration has changed since then */
    bool end_due;
    uint64_t admit_write, end_write; /* the writes that its ADMIT and its END wait for */
} gw_member_logged;

/* A rank or a server's place. A field that must survive a takeover needs a line in log/. */
typedef struct gw_member {
    struct gw_members *members;
    gw_role role;
    uint32_t index; /* a trainer's rank */
    gw_presence presence;
    uint32_t incarnation, pid;
    uint64_t process;
    gw_site_id site; /* the site whose token the member last joined with */
    uint32_t listed; /* the serial of the rank's token in site_list, or 0 */
    bool initial;    /* it joined before the job began to run */
    bool stopping;   /* a server that was sent SIGTERM, or a trainer that ended as if it was */
    bool survivor;   /* a trainer that may only read: it was interrupted, or the job halted */
    bool in_barrier;
    char host[68];
    gw_buf transport, devices; /* encoded gw_data_paths: at most one, and one for each device */

    gw_channel channel;
    gw_member_logged logged;
    gw_time heard;  /* when its last message came */
    gw_time echoed; /* the stamp of the last heartbeat that it has answered */
    gw_time disconnected;
    bool searching; /* it has yet to reach this coordinator, which took over from another */
    char disconnect_reason[96]; /* empty while it has a connection */
    bool end_acked;
    char *eviction;      /* the message for the last process that was evicted from this place */
    char *declare_error; /* its last declaration failed, which may be why it then died */
} gw_member;

typedef struct gw_members {
    gw_job *job;
    gw_callers *callers;

    const gw_conn_events *events; /* handles what arrives from a member, which is the owner */
    uint32_t trainer_count, server_count;
    gw_member *trainers, *servers; /* one array, trainers first, with room for more servers */
    bool ranks_race;               /* see gw_coordinator_let_ranks_race() */
    bool ranks_reserved;           /* see gw_coordinator_reserve_ranks() */
    gw_time next_heartbeat;
} gw_members;

static inline gw_member *gw_members_end(const gw_members *members)
{
    return members->servers + members->server_count;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `m` is the name of a new variable */
#define GW_EACH_MEMBER(m, all) for (gw_member *m = (all)->trainers; m < gw_members_end(all); m++)
#define GW_EACH_TRAINER(m, all) for (gw_member *m = (all)->trainers; m < (all)->servers; m++)
#define GW_EACH_SERVER(m, all) for (gw_member *m = (all)->servers; m < gw_members_end(all); m++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Whether the trainer may still push: it is alive, and not blocked in a barrier. */
static inline bool gw_trainer_is_active(const gw_member *trainer)
{
    return trainer->presence == GW_LIVE && !trainer->in_barrier;
}

static inline bool gw_member_awaits_end(const gw_member *m)
{
    return !m->end_acked && (m->presence == GW_LIVE || m->presence == GW_CLOSED);
}

/* Makes empty places for servers until there are `count`. */
void gw_members_add_servers(gw_members *members, uint32_t count);

/* False if memory ran out. gw_members_free() must follow either way. */
bool gw_members_init(gw_members *members);

/* Closes the connections of all callers and members, and sends nothing. */
void gw_members_hang_up(gw_members *members);

/* Drops what belonged to the last process in this place, before a new one takes it. */
void gw_member_reset(gw_member *m);

/* Takes TRANSPORT or DEVICES. These are only for the status, so a lack of memory is ignored. */
void gw_member_note_paths(gw_member *m, const gw_msg *msg);

void gw_members_free(gw_members *members);

/* "rank 3 (host a, pid 7)" */
gw_words gw_member_name(const gw_member *m);

uint32_t gw_count_trainers(const gw_members *members, gw_presence presence);

/* The newest server with this host and pid, or NULL. */
gw_member *gw_members_find_server(const gw_members *members, const char *host, uint32_t pid);

/* Does nothing unless the member is alive and the job has not ended. */
void gw_member_tell(gw_member *m, const gw_msg *msg);

void gw_tell_servers(gw_members *members, const gw_msg *msg);

/* Sends END at once. Only the log, which knows what is stored, calls this directly. */
void gw_member_send_end(gw_member *m);

/* Sends the member its END, as soon as that is allowed. A member that redials gets it again. */
void gw_member_dismiss(gw_member *m);

/*
 * Tells `conn` which servers could take over as the coordinator. The list starts at server `first`,
 * so that not everyone turns to the same one. Takes a NULL `conn`.
 */
void gw_send_standbys(const gw_members *members, gw_conn *conn, uint32_t first);

/* Sends ADMIT at once, and then whatever the member has not acknowledged. */
void gw_member_welcome(const gw_members *members, gw_member *m, gw_conn *conn);

/* Makes `conn` the member's connection. `received` counts the numbered messages that it has had. */
void gw_member_connect(gw_members *members, gw_member *m, gw_conn *conn, uint64_t received);

#endif
