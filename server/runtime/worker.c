#include "server/runtime/worker.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/os/pages.h"
#include "common/transport/dial.h"
#include "common/transport/tcp/multistream.h"
#include "server/optim/stopwatch.h"
#include "server/runtime/echo.h"
#include "server/runtime/spill.h"
#include "server/runtime/thread_msg.h"
#include "server/runtime/writer.h"
#include "server/store/arena.h"

enum { SLOTS_PER_TRAINER = 8, MAX_SLOTS = 256 };

struct gw_worker {
    gw_worker_config config;
    gw_engine_host host;
    gw_engine *engine;
    gw_heap *heap;
    gw_region inbox;
    gw_rdma_iface *iface;
    gw_error no_rdma;
    gw_link multistreams;
    gw_echoes echoes;
    gw_shared *shared;
    gw_shm_listener shm;
    gw_net_dialer dialer;
    gw_thread_msg *message; /* for reports */

    gw_loop loop;
    pthread_t thread;
    bool running;
    gw_timeline *timeline;
    gw_task ticker, stopper, resumer;

    gw_writer_thread writer;
    gw_spill *spill; /* under mode=rounds */
    gw_ckpt *source; /* being restored from */
};

/* ---- Between threads ---- */

static void to_engine(void *engine, const gw_msg *msg)
{
    gw_engine_control(engine, msg);
}

bool gw_worker_control(gw_worker *w, const gw_msg *msg)
{
    return gw_thread_msg_post(NULL, &w->loop, to_engine, w->engine, msg);
}

typedef struct arrival {
    gw_task task;
    gw_worker *worker;
    gw_conn_request request;
} arrival;

/* The socket becomes a lane, unless the trainer takes up an offer of rdma or shm and closes it. */
static void welcome_lane(gw_worker *w, const gw_conn_request *request)
{
    gw_welcome welcome = {.why_not = w->no_rdma.text, .unusable = w->no_rdma.status != GW_OK};
    bool site = request->hello.site.serial; /* a site must not reach other ranks' memory */
    /* An offer opens the rdma listeners, which a job on loopback should not do needlessly. */
    bool shm_is_enough = !request->exposed && request->hello.shm && w->shm.offer.name;
    if (w->iface && shm_is_enough)
        welcome.why_not = "the job is on loopback, where only transport=rdma or shm=false uses it";
    else if (w->iface && request->hello.rdma && !site)
        gw_rdma_offer(w->iface, &welcome);
    welcome.rdma_only = w->config.settings->net.transport == GW_TRANSPORT_RDMA;
    welcome.shm_only = w->config.settings->net.transport == GW_TRANSPORT_SHM;
    if (!site)
        welcome.shm = w->shm.offer;
    gw_conn *conn = gw_conn_request_welcome(request, &w->loop, welcome);
    if (conn && w->config.settings->net.streams > 1 && (conn = gw_multistream_new(conn)))
        gw_multistream_register(conn, &w->multistreams, request->hello.nonce);
    if (conn)
        gw_engine_accept(w->engine, conn);
}

/*
 * Adds a stream to its lane. A lane that never gets all of its streams is never opened, and the
 * engine closes it as it does any such lane.
 */
static void welcome_stream(gw_worker *w, const gw_conn_request *request)
{
    gw_conn *multistream = gw_multistream_find(&w->multistreams, request->hello.lane,
                                               (uint32_t)w->config.settings->net.streams);
    if (!multistream || !gw_site_equal(multistream->site, request->hello.site)) {
        gw_conn_request_refuse(request, &w->loop, "no lane is waiting for this stream");
        return;
    }
    gw_conn *stream = gw_conn_request_welcome(request, &w->loop, (gw_welcome){.why_not = ""});
    if (stream)
        gw_multistream_add(multistream, stream);
}

static void on_arrival(gw_task *task)
{
    arrival *a = GW_OWNER(task, arrival, task);
    bool further = a->request.hello.purpose == GW_PURPOSE_STREAM;
    (further ? welcome_stream : welcome_lane)(a->worker, &a->request);
    free(a);
}

bool gw_worker_admit(gw_worker *w, const gw_conn_request *request)
{
    arrival *a = malloc(sizeof *a);
    if (!a)
        return false;
    *a = (arrival){{.run = on_arrival}, w, *request};
    gw_loop_post(&w->loop, &a->task);
    return true;
}

/* ---- The engine's host ---- */

static void tell(gw_engine_host *host, const gw_msg *msg)
{
    const gw_worker *w = GW_OWNER(host, gw_worker, host);
    const gw_worker_config *config = &w->config;
    gw_msg told = *msg;
    if (msg->type == GW_MSG_REPORT)
        told.report.time = gw_stopwatch_read(&w->loop);
    if (!gw_thread_msg_post(w->message, config->home, config->tell, config->owner, &told))
        gw_log(config->log, GW_LOG_ERROR, "out of memory for a message to the coordinator");
}

/* A job restores from one checkpoint only, so that is opened once and stays open. */
static const gw_ckpt_tensor *find_source(gw_worker *w, const char *source, const gw_spec *spec,
                                         gw_error *err)
{
    if (!w->source && gw_ckpt_open(source, &w->source, err))
        return NULL;
    const gw_ckpt_tensor *tensor = gw_ckpt_find(w->source, spec->name);
    if (tensor && gw_spec_converts(&tensor->spec, spec))
        return tensor;
    gw_error_set(err, GW_ERR_STORAGE, "%s is not the same on this server as on the coordinator",
                 source);
    return NULL;
}

static gw_status read_bucket(gw_engine_host *host, const char *source, const gw_spec *spec,
                             uint32_t bucket, gw_bucket_reader *reader, gw_error *err)
{
    gw_worker *w = GW_OWNER(host, gw_worker, host);
    const gw_ckpt_tensor *table = find_source(w, source, spec, err);
    return table ? gw_ckpt_read_bucket(w->source, table, bucket, reader, err) : err->status;
}

static gw_status read_source(gw_engine_host *host, const char *source, const gw_spec *spec,
                             gw_plane plane, uint64_t first, uint64_t count, void *out,
                             uint64_t *updates, gw_error *err)
{
    gw_worker *w = GW_OWNER(host, gw_worker, host);
    const gw_ckpt_tensor *tensor = find_source(w, source, spec, err);
    if (!tensor)
        return err->status;
    return gw_ckpt_read_as(w->source, tensor, (gw_dtype)spec->dtype, plane, first, count, out,
                           updates, err);
}

static void save(gw_engine_host *host, gw_ckpt_job *job)
{
    gw_worker *w = GW_OWNER(host, gw_worker, host);
    gw_writer_start(&w->writer, w->engine, &w->loop, job);
}

static void spill(gw_engine_host *host, gw_spill_job *job)
{
    gw_spill_submit(GW_OWNER(host, gw_worker, host)->spill, job);
}

static void on_probed(gw_engine_host *host, gw_conn *conn)
{
    gw_echoes_accept(&GW_OWNER(host, gw_worker, host)->echoes, conn);
}

static void cancel_save(gw_engine_host *host)
{
    GW_OWNER(host, gw_worker, host)->writer.cancelled = true;
}

static void on_resume(gw_task *task)
{
    gw_worker *w = GW_OWNER(task, gw_worker, resumer);
    if (w->engine)
        gw_engine_resume(w->engine);
}

static void resume_soon(gw_engine_host *host)
{
    gw_worker *w = GW_OWNER(host, gw_worker, host);
    gw_loop_defer(&w->loop, &w->resumer);
}

/* ---- rdma and shm ---- */

/*
 * Gives up rdma, unless transport=rdma forbids that. Lanes that were on it break, and resume over
 * tcp.
 */
static bool fall_back(void *owner, const gw_error *why)
{
    gw_worker *w = owner;
    if (w->config.settings->net.transport == GW_TRANSPORT_RDMA)
        return false;
    gw_error_set(&w->no_rdma, why->status, "%s", why->text);
    if (w->iface)
        gw_rdma_retire(w->iface, why->text);
    gw_data_path path = {.names = {gw_transport_names[GW_TRANSPORT_TCP]}, .reason = why->text};
    tell(&w->host, &(gw_msg){.type = GW_MSG_TRANSPORT, .transport = {why->status, path}});
    return true;
}

static void on_lane(void *owner, gw_conn *conn)
{
    gw_engine_accept(((gw_worker *)owner)->engine, conn);
}

static gw_status open_rdma(gw_worker *w, gw_error *err)
{
    gw_rdma *rdma = w->config.rdma;
    if (!rdma)
        return GW_OK;
    if (!gw_rdma_register(rdma, &w->inbox, GW_ACCESS_INBOX, err) &&
        !gw_rdma_iface_open(rdma, &w->loop, &w->iface, err) &&
        !gw_rdma_listen(w->iface, &w->config.plan, gw_rank_count(w->config.settings), on_lane, w,
                        err)) {
        gw_log(w->config.log, GW_LOG_DEBUG, "engine %u has %s", w->config.index,
               gw_rdma_shares_receives(w->iface) ? "a shared receive queue"
                                                 : "a receive queue for each lane");
        return GW_OK;
    }
    gw_rdma_iface_close(w->iface);
    w->iface = NULL;
    gw_rdma_deregister(rdma, &w->inbox);
    return fall_back(w, err)
               ? GW_OK
               : gw_fail(err, GW_ERR_TRANSPORT, "transport=rdma does not work: %s", err->text);
}

static gw_status open_shm(gw_worker *w, gw_error *err)
{
    if (!gw_may_use(w->config.settings, GW_TRANSPORT_SHM))
        return GW_OK;
    w->shared = gw_shared_open();
    w->shm =
        (gw_shm_listener){.loop = &w->loop, .memory = w->shared, .accepted = on_lane, .owner = w};
    if (!gw_shm_listen(&w->shm, err))
        return GW_OK;
    if (w->config.settings->net.transport == GW_TRANSPORT_SHM)
        return gw_fail(err, GW_ERR_TRANSPORT, "transport=shm does not work: %s", err->text);
    gw_log(w->config.log, GW_LOG_WARNING, "engine %u offers no shm: %s", w->config.index,
           err->text);
    return GW_OK;
}

/* ---- Life ---- */

static void on_tick(gw_task *task)
{
    gw_worker *w = GW_OWNER(task, gw_worker, ticker);
    gw_engine_tick(w->engine);
    gw_echoes_tick(&w->echoes);
    gw_timeline_tick(w->timeline);
}

static void on_stop(gw_task *task)
{
    GW_OWNER(task, gw_worker, stopper)->loop.stopping = true;
}

static void *run(void *argument)
{
    gw_worker *w = argument;
    gw_stopwatch_record(w->timeline);
    gw_loop_run(&w->loop);
    return NULL;
}

static uint64_t buffers_wanted(const gw_settings *settings)
{
    if (settings->job.mode == GW_MODE_ROUNDS)
        return GW_MAX(settings->server.window / settings->job.chunk_size, UINT64_C(1)) *
               settings->job.trainers;
    return GW_MIN(SLOTS_PER_TRAINER * (uint64_t)gw_rank_count(settings), (uint64_t)MAX_SLOTS);
}

static gw_status open_spill(gw_worker *w, gw_error *err)
{
    const gw_settings *settings = w->config.settings;
    return settings->job.mode == GW_MODE_ROUNDS
               ? gw_spill_open(settings->server.staging_dir, w->engine, &w->loop, &w->spill, err)
               : GW_OK;
}

/* Up to half of an engine's share of the budget is inbox; the rest is for held versions. */
static gw_status equip(gw_worker *w, gw_error *err)
{
    const gw_worker_config *config = &w->config;
    const gw_settings *settings = config->settings;
    uint64_t share = settings->server.budget / settings->server.engines,
             affordable = share / 2 / settings->job.chunk_size;
    uint64_t buffer_count = GW_MIN(affordable, buffers_wanted(settings));
    if (!buffer_count)
        return gw_fail(err, GW_ERR_INVALID,
                       "budget is too small: it must be at least %s, two chunks for each engine",
                       gw_size_text(2 * settings->job.chunk_size * settings->server.engines).text);
    w->inbox.bytes = buffer_count * settings->job.chunk_size;
    w->inbox.base = gw_pages_map(w->inbox.bytes);
    if (!w->inbox.base)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for an inbox of %s",
                       gw_size_text(w->inbox.bytes).text);
    if (gw_timeline_open(settings->timeline, config->log, &w->timeline, err) || open_rdma(w, err) ||
        open_shm(w, err) ||
        gw_arena_open(&(gw_arena_config){.rdma = w->iface ? config->rdma : NULL,
                                         .sharers = (uint32_t)settings->server.engines,
                                         .unregistered = fall_back,
                                         .owner = w,
                                         .shared = w->shared},
                      &w->heap, err))
        return err->status;
    w->dialer.iface = w->iface;
    w->dialer.shm = gw_may_use(settings, GW_TRANSPORT_SHM);
    w->engine = gw_engine_new(&(gw_engine_config){.host = &w->host,
                                                  .probed = on_probed,
                                                  .dialer = &w->dialer.dialer,
                                                  .coordinator_host = config->coordinator.host,
                                                  .heap = w->heap,
                                                  .kernels = config->kernels,
                                                  .settings = settings,
                                                  .log = config->log,
                                                  .now = &w->loop.now,
                                                  .server = config->server,
                                                  .index = config->index,
                                                  .inbox = {w->inbox.base, &w->inbox},
                                                  .buffer_count = (uint32_t)buffer_count,
                                                  .quota = share - w->inbox.bytes});
    return w->engine ? GW_OK : gw_fail(err, GW_ERR_LIMIT, "out of memory for an engine");
}

gw_status gw_worker_start(const gw_worker_config *config, gw_worker **out, gw_error *err)
{
    gw_worker *w = calloc(1, sizeof *w);
    if (!w)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for an engine");
    if (gw_loop_init(&w->loop, err)) {
        free(w);
        return err->status;
    }
    char name[16];
    snprintf(name, sizeof name, "gw-engine-%u", config->index);
    w->config = *config;
    w->no_rdma = *config->no_rdma;
    w->host = (gw_engine_host){.tell = tell,
                               .read = read_source,
                               .read_bucket = read_bucket,
                               .save = save,
                               .cancel_save = cancel_save,
                               .resume_soon = resume_soon,
                               .spill = spill};
    w->loop.spin = config->settings->net.spin;
    w->resumer.run = on_resume;
    gw_net_dialer_init(&w->dialer, &w->loop, config->settings);
    gw_list_init(&w->multistreams);
    w->echoes = (gw_echoes){.now = &w->loop.now,
                            .rdma = config->rdma,
                            .engines = (uint32_t)config->settings->server.engines};
    gw_list_init(&w->echoes.open);
    w->message = gw_thread_msg_new();
    w->ticker.run = on_tick;
    w->stopper.run = on_stop;
    gw_loop_every_tick(&w->loop, &w->ticker);
    w->running =
        !equip(w, err) && !open_spill(w, err) && !gw_thread_start(&w->thread, name, run, w, err);
    if (!w->running) {
        gw_worker_stop(w);
        return err->status;
    }
    *out = w;
    return GW_OK;
}

void gw_worker_stop(gw_worker *w)
{
    if (!w)
        return;
    if (w->running) {
        gw_loop_post(&w->loop, &w->stopper);
        pthread_join(w->thread, NULL);
    }
    w->writer.cancelled = true;
    gw_writer_join(&w->writer);
    gw_spill_close(w->spill);
    w->spill = NULL;
    gw_loop_drain(&w->loop);
    gw_shm_stop_listening(&w->shm);
    gw_echoes_close(&w->echoes);
    gw_engine_free(w->engine);
    w->engine = NULL;
    gw_loop_drain(&w->loop);
    gw_rdma_iface_close(w->iface);
    gw_loop_destroy(&w->loop);
    gw_net_dialer_close(&w->dialer);
    gw_arena_close(w->heap);
    gw_shared_close(w->shared);
    if (w->config.rdma)
        gw_rdma_deregister(w->config.rdma, &w->inbox);
    gw_pages_unmap(w->inbox.base, w->inbox.bytes);
    if (w->source)
        gw_ckpt_close(w->source);
    gw_timeline_close(w->timeline);
    gw_thread_msg_free(w->message);
    free(w);
}
