#include "tools/cli/inquiry.h"

#include <stdlib.h>
#include <string.h>

#include "common/transport/dial.h"

#define PATIENCE (10 * GW_SECOND)

typedef struct inquiry {
    gw_loop loop;
    gw_task ticker;
    const gw_settings *settings;
    const gw_msg *request;
    gw_conn *conn;
    gw_time heard, next_request; /* 0 while an answer is due */
    gw_follower *follower;
    char *answer;
    gw_error *err;
} inquiry;

static void on_lost(void *owner, const gw_error *why)
{
    inquiry *q = owner;
    q->conn = NULL;
    q->loop.stopping = true;
    gw_error_set(q->err, GW_ERR_TRANSPORT, "cannot ask the coordinator at %s: %s",
                 q->settings->coordinator, why->text);
}

static void on_message(void *owner, const gw_msg *msg)
{
    inquiry *q = owner;
    q->heard = q->loop.now;
    if (msg->type != GW_MSG_STATUS && msg->type != GW_MSG_SAVED && msg->type != GW_MSG_END)
        return;
    if (q->follower && !msg->outcome.status && q->follower->more(q->follower, msg->outcome.text)) {
        q->next_request = q->loop.now + q->follower->interval;
        return;
    }
    q->answer = msg->outcome.status ? NULL : strdup(msg->outcome.text);
    gw_error_set(q->err, GW_ERR_JOB, "%s",
                 msg->outcome.status ? msg->outcome.text : "out of memory");
    q->loop.stopping = true;
    gw_conn_close(&q->conn);
}

static void on_dialled(void *owner, gw_conn *conn, const gw_error *why)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_lost};
    inquiry *q = owner;
    if (!conn) {
        on_lost(q, why);
        return;
    }
    q->conn = conn;
    q->heard = q->loop.now;
    gw_conn_adopt(conn, &events, q);
    gw_conn_send(conn, q->request);
}

static void on_tick(gw_task *task)
{
    inquiry *q = GW_OWNER(task, inquiry, ticker);
    if (q->conn && q->next_request && q->loop.now >= q->next_request) {
        q->next_request = 0;
        gw_conn_send(q->conn, q->request);
    }
    if (q->conn && q->loop.now - q->heard > PATIENCE) {
        gw_conn_close(&q->conn);
        on_lost(q, &(gw_error){GW_ERR_TIMEOUT, "it fell silent"});
    }
}

static gw_status inquire(const gw_settings *settings, const gw_msg *request, gw_follower *follower,
                         char **answer, gw_error *err)
{
    inquiry q = {.ticker.run = on_tick,
                 .follower = follower,
                 .settings = settings,
                 .request = request,
                 .err = err};
    gw_dial_request dial = {
        .transport = GW_TRANSPORT_TCP, .timeout = PATIENCE, .done = on_dialled, .owner = &q};
    gw_net_dialer dialer;
    if (!*settings->coordinator)
        return gw_fail(err, GW_ERR_INVALID, "name the job with --coordinator ADDRESS");
    if (gw_address_parse(settings->coordinator, &dial.address, err) || gw_loop_init(&q.loop, err))
        return err->status;
    gw_net_dialer_init(&dialer, &q.loop, settings);
    gw_loop_every_tick(&q.loop, &q.ticker);
    gw_error_set(err, GW_ERR_LIMIT, "out of memory");
    if (dialer.dialer.dial(&dialer.dialer, &dial))
        gw_loop_run(&q.loop);
    gw_loop_destroy(&q.loop);
    gw_net_dialer_close(&dialer);
    *answer = q.answer;
    return q.answer ? GW_OK : err->status;
}

gw_status gw_inquire(const gw_settings *settings, const gw_msg *request, char **answer,
                     gw_error *err)
{
    return inquire(settings, request, NULL, answer, err);
}

gw_status gw_follow(const gw_settings *settings, const gw_msg *request, gw_follower *follower,
                    gw_error *err)
{
    char *last = NULL;
    gw_status status = inquire(settings, request, follower, &last, err);
    free(last);
    return status;
}
