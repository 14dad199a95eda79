/* Connections that belong to no member: processes that ask to join, and operators' commands. */
#ifndef GW_SERVER_COORDINATOR_MEMBERS_CALLERS_H
#define GW_SERVER_COORDINATOR_MEMBERS_CALLERS_H

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/proto/conn.h"
#include "server/coordinator/job/job.h"

typedef struct gw_caller {
    gw_link link;
    struct gw_callers *callers;
    uint64_t id; /* never 0 or reused, so others may keep it after the caller has gone */
    gw_conn *conn;
    gw_time since;    /* its last request or answer */
    gw_time answered; /* its last heartbeat from the coordinator */
    gw_join join;     /* without its texts */
    char host[68];
    char address[GW_ADDRESS_BYTES]; /* where a server listens */

    bool wants_rank;            /* a trainer that waits for its rank to be free */
    bool wants_partitions;      /* a new server that waits for a checkpoint to be written */
    bool saving;                /* an operator that has asked for a checkpoint */
    struct gw_member *draining; /* the server that an operator waits to see leave */
    bool watching;              /* has asked for the status, and gets it again when the job ends */

    gw_error *answer;      /* its END, which is held back */
    uint64_t answer_write; /* until this write of the state has ended */
} gw_caller;

typedef struct gw_callers {
    gw_job *job;

    gw_link list; /* oldest first */
    uint32_t count;
    uint64_t last_id;
} gw_callers;

/* Whether the coordinator is still working on the caller's request. */
static inline bool gw_caller_is_waiting(const gw_caller *caller)
{
    return caller->wants_rank || caller->wants_partitions || caller->saving || caller->draining;
}

/* Sends `last_word` unless that is NULL, closes the connection and frees the caller. */
void gw_caller_end(gw_caller *caller, const gw_msg *last_word);

/* Ends the caller at once, with this outcome. */
void gw_caller_send_end(gw_caller *caller, gw_status status, const char *text);

/* Has the caller ended with this outcome once the state that led to it is stored. */
void gw_caller_answer(gw_caller *caller, gw_status status, const char *text);

/* Adds a caller, after ending another if there are `limit` already. NULL if memory ran out. */
gw_caller *gw_callers_add(gw_callers *callers, gw_conn *conn, uint32_t limit);

/* NULL if that caller has gone, or `id` is 0. */
gw_caller *gw_callers_find(const gw_callers *callers, uint64_t id);

/* Whether some process is waiting to join with this rank. */
bool gw_callers_want_rank(const gw_callers *callers, uint32_t rank);

/* Answers the operators who wait for `server` to be drained, or with NULL for any server. */
void gw_callers_answer_drains(gw_callers *callers, const struct gw_member *server, gw_status status,
                              const char *text);

#endif
