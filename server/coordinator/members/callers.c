#include "server/coordinator/members/callers.h"

#include <stdlib.h>

#include "common/base/assert.h"

void gw_caller_end(gw_caller *caller, const gw_msg *last_word)
{
    if (last_word && caller->conn)
        gw_conn_send(caller->conn, last_word);
    gw_conn_close(&caller->conn);
    gw_list_remove(&caller->link);
    GW_ASSERT(caller->callers->count > 0);
    caller->callers->count--;
    free(caller->answer);
    free(caller);
}

void gw_caller_send_end(gw_caller *caller, gw_status status, const char *text)
{
    gw_msg end = gw_outcome_msg(GW_MSG_END, status, text);
    gw_caller_end(caller, &end);
}

void gw_caller_answer(gw_caller *caller, gw_status status, const char *text)
{
    caller->wants_rank = caller->wants_partitions = false;
    caller->draining = NULL;
    caller->since = gw_now(caller->callers->job); /* a long wait must not count as idleness */
    caller->answer = malloc(sizeof *caller->answer);
    if (!caller->answer) {
        gw_caller_end(caller, NULL);
        return;
    }
    gw_error_set(caller->answer, status, "%s", text);
    caller->answer_write = gw_job_request_write(caller->callers->job);
}

/*
 * The new caller may be a member that redials, so an old one goes: the oldest that is idle, if any
 * is.
 */
static void make_room(gw_callers *callers)
{
    gw_msg end = gw_outcome_msg(GW_MSG_NOTICE, GW_OK, "the coordinator has too many callers");
    gw_caller *leaving = GW_OWNER(callers->list.next, gw_caller, link);
    GW_LIST_EACH (caller, &callers->list, gw_caller, link) {
        if (!gw_caller_is_waiting(caller)) {
            leaving = caller;
            break;
        }
    }
    gw_caller_end(leaving, &end);
}

gw_caller *gw_callers_add(gw_callers *callers, gw_conn *conn, uint32_t limit)
{
    gw_caller *caller = malloc(sizeof *caller);
    if (!caller)
        return NULL;
    *caller = (gw_caller){.callers = callers,
                          .id = ++callers->last_id,
                          .conn = conn,
                          .since = gw_now(callers->job),
                          .answered = gw_now(callers->job)};
    if (callers->count++ == limit)
        make_room(callers);
    gw_list_add(&callers->list, &caller->link);
    return caller;
}

gw_caller *gw_callers_find(const gw_callers *callers, uint64_t id)
{
    GW_LIST_EACH (caller, &callers->list, gw_caller, link)
        if (caller->id == id)
            return caller;
    return NULL;
}

bool gw_callers_want_rank(const gw_callers *callers, uint32_t rank)
{
    GW_LIST_EACH (caller, &callers->list, const gw_caller, link)
        if (caller->wants_rank && caller->join.rank == rank)
            return true;
    return false;
}

void gw_callers_answer_drains(gw_callers *callers, const struct gw_member *server, gw_status status,
                              const char *text)
{
    GW_LIST_EACH (caller, &callers->list, gw_caller, link)
        if (caller->draining && (!server || caller->draining == server))
            gw_caller_answer(caller, status, text);
}
