#include "server/runtime/echo.h"

#include <stdlib.h>
#include <string.h>

#include "common/os/pages.h"

#define LIFE (30 * GW_SECOND)

enum { MAX_ECHOES = 4 };

typedef struct echo {
    gw_link link;
    gw_echoes *all;
    gw_conn *conn;
    gw_time ends;
    gw_region in, out;
    bool granted;
} echo;

static void release(const gw_echoes *all, gw_region *region)
{
    if (all->rdma)
        gw_rdma_deregister(all->rdma, region);
    gw_pages_unmap(region->base, region->bytes);
}

static void end(echo *e)
{
    gw_conn_close(&e->conn);
    release(e->all, &e->in);
    release(e->all, &e->out);
    gw_list_remove(&e->link);
    e->all->count--;
    free(e);
}

static void grant(echo *e)
{
    gw_remote target = e->conn->ops->expose(e->conn, (gw_span){e->in.base, &e->in});
    e->granted = true;
    gw_conn_send(e->conn, &(gw_msg){.type = GW_MSG_GRANT, .grant.target = target});
}

static bool expected(const echo *e, const gw_msg *msg)
{
    return e->granted && msg->type == GW_MSG_DATA && msg->payload == GW_PROBE_BYTES;
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    echo *e = owner;
    *span = (gw_span){e->in.base, &e->in};
    return expected(e, msg);
}

/* Every bit is inverted, so that the prober cannot take its own bytes for the answer. */
static void on_message(void *owner, const gw_msg *msg)
{
    echo *e = owner;
    const uint64_t *in = e->in.base;
    uint64_t *out = e->out.base;
    if (!expected(e, msg)) {
        end(e);
        return;
    }
    e->granted = false;
    for (size_t i = 0; i < GW_PROBE_BYTES / sizeof *in; i++)
        out[i] = ~in[i];
    e->conn->ops->send(e->conn, &(gw_msg){.type = GW_MSG_VALUES, .payload = GW_PROBE_BYTES},
                       &(gw_payload){.span = {out, &e->out}, .cookie = e});
}

static void on_sent(void *owner, void *cookie)
{
    (void)cookie;
    grant(owner);
}

static void on_closed(void *owner, const gw_error *why)
{
    (void)why;
    echo *e = owner;
    e->conn = NULL;
    end(e);
}

static gw_status equip(const echo *e, gw_region *region, gw_access access, gw_error *err)
{
    *region = (gw_region){.base = gw_pages_map(GW_PROBE_BYTES), .bytes = GW_PROBE_BYTES};
    if (!region->base)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    return gw_conn_can(e->conn, GW_CAP_REGISTRATION)
               ? gw_rdma_register(e->all->rdma, region, access, err)
               : GW_OK;
}

static void answer(const gw_echoes *all, gw_conn *conn, gw_status status, const char *text)
{
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_PROBE, .outcome = {all->engines, status, text}});
}

void gw_echoes_accept(gw_echoes *all, gw_conn *conn)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .sent = on_sent, .closed = on_closed};
    echo *e = all->count < MAX_ECHOES ? malloc(sizeof *e) : NULL;
    gw_error err;
    if (!e) {
        answer(all, conn, GW_ERR_LIMIT, "it is busy with other doctors; try again");
        gw_conn_close(&conn);
        return;
    }
    *e = (echo){.all = all, .conn = conn, .ends = *all->now + LIFE};
    gw_list_add(&all->open, &e->link);
    all->count++;
    gw_conn_adopt(conn, &events, e);
    if (equip(e, &e->in, GW_ACCESS_INBOX, &err) || equip(e, &e->out, GW_ACCESS_SHARD, &err)) {
        answer(all, conn, err.status, err.text);
        return;
    }
    answer(all, conn, GW_OK, "");
    grant(e);
}

void gw_echoes_tick(gw_echoes *all)
{
    GW_LIST_EACH (e, &all->open, echo, link)
        if (*all->now >= e->ends)
            end(e);
}

void gw_echoes_close(gw_echoes *all)
{
    GW_LIST_EACH (e, &all->open, echo, link)
        end(e);
}
