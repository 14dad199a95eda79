/*
 * The loop never waits for a scraper. The HTTP threads ask for a page, and the loop writes one at a
 * later tick, for all who have asked by then.
 */
#include "tools/metrics/monitor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/os/fds.h"
#include "common/os/route.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/status/report.h"
#include "tools/metrics/exposition.h"
#include "tools/metrics/http.h"

enum { OK = 200, NOT_FOUND = 404, UNAVAILABLE = 503 };
enum { REST_FACTOR = 50 }; /* pages take at most one part in this many of the loop's time */

struct gw_monitor {
    gw_monitored subject;
    gw_task ticker;
    gw_http http;
    int listener;
    gw_endpoint job_at; /* the job's own address when `listener` was opened */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t ticked;
    gw_time healthy_until, fresh_until;
    const char *unready; /* why /readyz fails, or NULL */
    bool wanted;         /* an HTTP thread waits for a new page */
    gw_buf page;
};

/* ---- On the loop ---- */

/* A coordinator is ready before its job runs, since members could not otherwise reach it. */
static const char *why_unready(const gw_monitored *subject)
{
    const gw_coordinator *coordinator = subject->service->coordinator;
    const gw_server *server = subject->server;
    if ((coordinator && gw_coordinator_outcome(coordinator)->ended) ||
        (server && server->session.ended))
        return "the job has ended\n";
    if (!coordinator && !server)
        return "this process is not the coordinator\n";
    return server && !server->serving ? "this server is not part of a job\n" : NULL;
}

static json_t *describe_own_server(const gw_server *server)
{
    if (!server || !server->serving)
        return json_object();
    json_t *own = gw_describe_engines(server->reports, (uint32_t)server->settings.server.engines);
    json_object_set_new(own, "index", json_integer(server->session.rank));
    return json_pack("{s:[o]}", "servers", own);
}

static void write_page(gw_monitor *m)
{
    const gw_monitored *subject = &m->subject;
    const gw_coordinator *coordinator = subject->service->coordinator;
    gw_time start = gw_clock();
    gw_buf page = {0};
    json_t *status = coordinator ? gw_describe_job(coordinator, GW_REPORTED_TENSORS)
                                 : describe_own_server(subject->server);
    json_object_set_new(status, "ready", json_boolean(!why_unready(subject)));
    gw_expose(status, &page);
    json_decref(status);
    gw_time end = gw_clock();

    pthread_mutex_lock(&m->lock);
    gw_buf_free(&m->page);
    m->page = page;
    m->fresh_until = end + REST_FACTOR * (end - start);
    m->wanted = false;
    pthread_mutex_unlock(&m->lock);
}

static void refresh(gw_monitor *m)
{
    pthread_mutex_lock(&m->lock);
    m->healthy_until = gw_clock() + m->subject.settings->job.dead_after;
    m->unready = why_unready(&m->subject);
    bool wanted = m->wanted;
    pthread_mutex_unlock(&m->lock);
    if (!wanted)
        return;
    write_page(m);
    pthread_cond_broadcast(&m->ticked);
}

/* ---- On the HTTP threads, under the lock ---- */

static unsigned say(gw_buf *text, unsigned code, const char *words)
{
    gw_buf_add(text, words, strlen(words));
    return code;
}

static bool healthy(const gw_monitor *m)
{
    return gw_clock() < m->healthy_until;
}

static bool await_page(gw_monitor *m)
{
    m->wanted |= gw_clock() >= m->fresh_until;
    while (m->wanted && healthy(m)) {
        struct timespec until = {(time_t)(m->healthy_until / GW_SECOND),
                                 (long)(m->healthy_until % GW_SECOND)};
        pthread_cond_timedwait(&m->ticked, &m->lock, &until);
    }
    return !m->wanted;
}

static unsigned route(gw_monitor *m, const char *path, gw_buf *text)
{
    bool metrics = strcmp(path, "/metrics") == 0, readiness = strcmp(path, "/readyz") == 0;
    if (!metrics && !readiness && strcmp(path, "/healthz") != 0)
        return say(text, NOT_FOUND, "gradwire serves /metrics, /healthz and /readyz\n");
    if (!healthy(m) || (metrics && !await_page(m)))
        return say(text, UNAVAILABLE, "the main thread has not run for dead_after, or has ended\n");
    if (readiness && m->unready)
        return say(text, UNAVAILABLE, m->unready);
    if (!metrics)
        return say(text, OK, "ok\n");
    gw_buf_add(text, m->page.data, m->page.size);
    text->failed |= m->page.failed;
    return OK;
}

static unsigned on_get(gw_http *http, const char *path, gw_buf *text)
{
    gw_monitor *m = GW_OWNER(http, gw_monitor, http);
    pthread_mutex_lock(&m->lock);
    unsigned code = route(m, path, text);
    pthread_mutex_unlock(&m->lock);
    return code;
}

/* ---- Starting and stopping ---- */

static bool is_port_alone(const char *text)
{
    return !text[strspn(text, "0123456789")];
}

static gw_status listen_at(const char *text, const gw_endpoint *job_at, int *fd, gw_error *err)
{
    char whole[GW_SETTING_TEXT + 1];
    gw_address address;
    snprintf(whole, sizeof whole, "%s%s", is_port_alone(text) ? ":" : "", text);
    const char *after_host = strchr(whole, *whole == '[' ? ']' : ':');
    bool has_port = after_host && (*whole == '[' ? after_host[1] : !strchr(after_host + 1, ':'));
    if (!has_port || gw_address_parse(whole, &address, err))
        return gw_fail(err, GW_ERR_INVALID,
                       "metrics=%s is not an address: write host:port, [v6]:port, :port for every "
                       "address, or a port alone for where the job listens",
                       text);
    if (is_port_alone(text))
        memcpy(address.host, gw_endpoint_address(job_at).host, sizeof address.host);
    if (!gw_socket_listen(&address, fd, err))
        return GW_OK;
    /* The socket's own fix would name --listen. */
    return gw_fail_with_fix(err, GW_ERR_SYSTEM,
                            "give --metrics a free port and an address of this host", "%.*s",
                            gw_error_cause_length(err), err->text);
}

static void announce(const gw_monitor *m)
{
    gw_endpoint at = gw_socket_local(m->listener);
    gw_address address = gw_endpoint_address(&at);
    char text[GW_ADDRESS_BYTES];
    gw_address_format(&address, text);
    gw_log(m->subject.log, GW_LOG_INFO, "metrics are at http://%s/metrics%s", text,
           gw_endpoint_is_loopback(&at) ? "" : ", for anyone who can reach this host");
}

static gw_status start_serving(gw_monitor *m, gw_error *err)
{
    m->job_at = m->subject.listener->at;
    refresh(m);
    if (listen_at(m->subject.settings->server.metrics, &m->job_at, &m->listener, err) ||
        gw_http_start(&m->http, m->listener, err))
        return err->status;
    announce(m);
    return GW_OK;
}

/* Scrapers that wait for a page are let go first, or their threads could not be joined. */
static void stop_serving(gw_monitor *m)
{
    pthread_mutex_lock(&m->lock);
    m->healthy_until = 0;
    pthread_cond_broadcast(&m->ticked);
    pthread_mutex_unlock(&m->lock);
    gw_http_stop(&m->http);
    gw_fd_close(m->listener);
    m->http.daemon = NULL;
    m->listener = -1;
}

/*
 * Also moves the port if the job's listener has moved: a server that joins learns only from the
 * coordinator whether the job is on loopback.
 */
static void on_tick(gw_task *task)
{
    gw_monitor *m = GW_OWNER(task, gw_monitor, ticker);
    gw_error err;
    refresh(m);
    if (!is_port_alone(m->subject.settings->server.metrics) ||
        gw_same_host(&m->job_at, &m->subject.listener->at))
        return;
    stop_serving(m);
    if (start_serving(m, &err))
        gw_log(m->subject.log, GW_LOG_ERROR, "metrics are no longer served: %s", err.text);
}

gw_status gw_monitor_start(const gw_monitored *subject, gw_monitor **out, gw_error *err)
{
    *out = NULL;
    if (!*subject->settings->server.metrics)
        return GW_OK;
    gw_monitor *m = malloc(sizeof *m);
    if (!m)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *m = (gw_monitor){.subject = *subject,
                      .ticker.run = on_tick,
                      .http.get = on_get,
                      .listener = -1,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&m->ticked, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (start_serving(m, err)) {
        gw_monitor_stop(m);
        return err->status;
    }
    gw_loop_every_tick(subject->loop, &m->ticker);
    *out = m;
    return GW_OK;
}

void gw_monitor_stop(gw_monitor *m)
{
    if (!m)
        return;
    gw_list_remove(&m->ticker.link);
    stop_serving(m);
    gw_buf_free(&m->page);
    pthread_cond_destroy(&m->ticked);
    pthread_mutex_destroy(&m->lock);
    free(m);
}
