#include "common/transport/query.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/proto/discovery.h"
#include "common/transport/dial.h"

#define PATIENCE (10 * GW_SECOND)
#define SEARCH_PATIENCE (2 * GW_SECOND) /* for each address, while there are others */
#define SEARCH_PAUSE (2 * GW_TICK)

typedef struct query {
    gw_loop loop;
    gw_task ticker;
    const gw_settings *settings;
    gw_msg request;
    gw_net_dialer dialer;
    gw_conn *conn;
    gw_time heard, next_request; /* 0 while an answer is due */
    gw_watcher *watcher;
    char *answer;
    gw_error *err;

    /* Once the job has said that its coordinator can move. */
    uint64_t job;
    gw_discovery discovery;
    gw_time wait, lost_since, next_dial;
} query;

static void on_lost(void *owner, const gw_error *why)
{
    query *q = owner;
    q->conn = NULL;
    q->next_request = 0;
    q->lost_since = q->lost_since ? q->lost_since : q->loop.now;
    q->next_dial = q->loop.now + SEARCH_PAUSE;
    q->loop.stopping = q->loop.now - q->lost_since >= q->wait;
    gw_error_set(q->err, GW_ERR_TRANSPORT, "cannot ask the coordinator at %s: %s",
                 q->discovery.tried, why->text);
}

/*
 * Handles STANDBYS and ELSEWHERE, which say where the coordinator may be. A single status query
 * looks for it briefly, and any other for as long as members would.
 */
static void on_directions(query *q, const gw_msg *msg)
{
    const gw_join *said = &msg->join;
    gw_error why;
    bool ours = !q->job || q->job == said->job;
    bool brief = q->request.type == GW_MSG_STATUS && !q->watcher;
    if (ours) {
        q->job = said->job;
        q->wait = brief ? GW_MIN(said->patience, PATIENCE) : said->patience;
    }
    if (ours && msg->type == GW_MSG_STANDBYS) {
        q->lost_since = 0;
        gw_discovery_update(&q->discovery, said);
        return;
    }
    gw_conn_close(&q->conn);
    gw_error_set(&why, GW_ERR_TRANSPORT, "%s",
                 !ours         ? "another job now listens there"
                 : *said->host ? said->host
                               : "it is elsewhere, or the job has none at present");
    on_lost(q, &why);
    if (ours && gw_discovery_hint(&q->discovery, said->address))
        q->next_dial = q->loop.now;
}

static void on_message(void *owner, const gw_msg *msg)
{
    query *q = owner;
    q->heard = q->loop.now;
    if (msg->type == GW_MSG_STANDBYS || msg->type == GW_MSG_ELSEWHERE)
        on_directions(q, msg);
    if (msg->type != GW_MSG_STATUS && msg->type != GW_MSG_SAVED && msg->type != GW_MSG_END)
        return;
    if (q->watcher && !msg->outcome.status && q->watcher->more(q->watcher, msg->outcome.text)) {
        q->next_request = q->loop.now + q->watcher->interval;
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
    query *q = owner;
    if (!conn) {
        on_lost(q, why);
        return;
    }
    q->conn = conn;
    q->heard = q->loop.now;
    gw_conn_adopt(conn, &events, q);
    gw_conn_send(conn, &q->request);
}

static void dial(query *q)
{
    gw_dial_request request = {.address =
                                   gw_discovery_next(&q->discovery, q->settings->net.coordinator),
                               .transport = GW_TRANSPORT_TCP,
                               .timeout = q->job ? SEARCH_PATIENCE : PATIENCE,
                               .done = on_dialled,
                               .owner = q};
    q->next_dial = 0;
    if (!q->dialer.dialer.dial(&q->dialer.dialer, &request))
        on_lost(q, &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory"});
}

static void on_tick(gw_task *task)
{
    query *q = GW_OWNER(task, query, ticker);
    if (q->conn && q->next_request && q->loop.now >= q->next_request) {
        q->next_request = 0;
        gw_conn_send(q->conn, &q->request);
    }
    if (q->next_dial && q->loop.now >= q->next_dial && !q->loop.stopping)
        dial(q);
    if (q->conn && q->loop.now - q->heard > PATIENCE) {
        gw_conn_close(&q->conn);
        on_lost(q, &(gw_error){.status = GW_ERR_TIMEOUT, .text = "it fell silent"});
    }
}

static gw_status run_query(const gw_settings *settings, const gw_msg *request, gw_watcher *watcher,
                           char **answer, gw_error *err)
{
    query q = {.ticker.run = on_tick,
               .watcher = watcher,
               .settings = settings,
               .request = *request,
               .err = err};
    gw_address address;
    if (!*settings->net.coordinator)
        return gw_fail(err, GW_ERR_INVALID, "name the job with --coordinator ADDRESS");
    if (gw_address_parse(settings->net.coordinator, &address, err) ||
        (request->type == GW_MSG_SAVE &&
         gw_random(&q.request.save.id, sizeof q.request.save.id, err)) ||
        gw_loop_init(&q.loop, err))
        return err->status;
    gw_net_dialer_init(&q.dialer, &q.loop, settings);
    gw_loop_every_tick(&q.loop, &q.ticker);
    dial(&q);
    gw_loop_run(&q.loop);
    gw_loop_destroy(&q.loop);
    gw_net_dialer_close(&q.dialer);
    *answer = q.answer;
    return q.answer ? GW_OK : err->status;
}

gw_status gw_query(const gw_settings *settings, const gw_msg *request, char **answer, gw_error *err)
{
    return run_query(settings, request, NULL, answer, err);
}

gw_status gw_query_repeatedly(const gw_settings *settings, const gw_msg *request,
                              gw_watcher *watcher, gw_error *err)
{
    char *last = NULL;
    gw_status status = run_query(settings, request, watcher, &last, err);
    free(last);
    return status;
}
