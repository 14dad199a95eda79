#include "tests/sim/server.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/engine/core/context.h"
#include "server/engine/core/lane.h"
#include "server/engine/modes/rounds/round.h"
#include "server/engine/replication/followers.h"
#include "tests/sim/arrays.h"
#include "tests/sim/dial.h"
#include "tests/sim/launcher.h"
#include "tests/sim/ledger/kernels.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/memory.h"
#include "tests/sim/net.h"
#include "tests/sim/plan.h"
#include "tests/sim/restore.h"
#include "tests/sim/spill.h"
#include "tests/sim/storage.h"
#include "tests/sim/succession.h"
#include "tests/sim/world.h"

typedef struct server server;

typedef struct worker {
    server *server;
    gw_engine *engine;
    gw_engine_host host;
    sim_event resume;
    gw_heap heap;
    uint64_t taken; /* from the heap, in whole elements */
    gw_span inbox;
    gw_conn *to_engine, *to_session;
    sim_writer writer;
    sim_spill spill;
} worker;

struct server {
    sim_process process;
    sim_listener listener;
    gw_settings settings;
    gw_session session;
    worker *workers;
};

static worker *workers_end(const server *s)
{
    return s->workers ? s->workers + plan.settings.server.engines : NULL;
}

/* ---- Memory ---- */

/*
 * Memory that a table may hold beyond the quota: answers to lookups, and a page for each rank's
 * writes.
 */
static uint64_t table_allowance(void)
{
    enum { ROW_BYTES = 80, PAGE_BYTES = 8 * ROW_BYTES };
    return plan.tables
               ? PAGE_BYTES + plan.settings.job.trainers * (GW_PULL_WINDOW * ROW_BYTES + PAGE_BYTES)
               : 0;
}

/* A reader of state gets copies, and a write waits for the quota only until it has its buffers. */
static uint64_t state_allowance(void)
{
    uint64_t chunks =
        plan.reads_state || plan.edits ? gw_rank_count(&plan.settings) * GW_PULL_WINDOW : 0;
    for (uint32_t epoch = 0; epoch < plan.epochs; epoch++)
        if (plan.epoch[epoch].writes || plan.edits)
            return (chunks + GW_MIN(plan.buffer_count, (uint32_t)GW_PUSH_WINDOW)) *
                   plan.settings.job.chunk_size;
    return chunks * plan.settings.job.chunk_size;
}

/* A checkpoint keeps its hold on a tensor that is dropped, which takes no more memory than before.
 */
static uint64_t drop_allowance(void)
{
    const sim_tensor *t = plan.tensors;
    if (!t->dropped_at)
        return 0;
    return (t->spec.sparse ? 32 * (gw_table_width(&t->spec) + 2) : 2 * t->layout.elements) *
           sizeof(float);
}

/*
 * Checks the memory that an engine holds for old versions. Whatever the quota, one update of a
 * chunk and its state may go ahead. Data on its way to a follower is bounded by the sender's window
 * instead.
 */
static void check_quota(const worker *w)
{
    uint64_t staged = plan.rounds ? w->engine->rounds->in_memory : 0;
    uint64_t held = w->taken - GW_MIN(w->taken, w->engine->store.owned_bytes + staged);
    uint64_t in_flight =
        sim_plan_copies() ? w->engine->replication->engine_count * GW_REPLICATION_WINDOW * 1024 : 0;
    SIM_REQUIRE(staged <= plan.quota, "uploads in memory exceed the budget");
    SIM_REQUIRE(held <= GW_MAX(plan.quota, 2 * plan.settings.job.chunk_size) + table_allowance() +
                            state_allowance() + drop_allowance() + sim_arrays_allowance() +
                            in_flight,
                "%s holds %" PRIu64 " bytes of old versions, with a quota of %" PRIu64,
                w->server->process.log.who, held, plan.quota);
}

static gw_status take(gw_heap *heap, size_t bytes, bool published, gw_span *span, gw_error *err)
{
    worker *w = GW_OWNER(heap, worker, heap);
    (void)published;
    (void)err;
    check_quota(w);
    w->taken += bytes - bytes % sizeof(float);
    *span = sim_memory_new(bytes);
    return GW_OK;
}

static void give(gw_heap *heap, gw_span span)
{
    GW_OWNER(heap, worker, heap)->taken -= span.region->bytes - span.region->bytes % sizeof(float);
    sim_memory_free(span, "a block");
}

static gw_status afford(gw_heap *heap, uint64_t bytes, uint32_t alongside, gw_error *err)
{
    (void)alongside;
    (void)heap;
    (void)bytes;
    (void)err;
    return GW_OK;
}

/* ---- Engines ---- */

static void tell(gw_engine_host *host, const gw_msg *msg)
{
    gw_conn_send(GW_OWNER(host, worker, host)->to_session, msg);
}

static void save(gw_engine_host *host, gw_ckpt_job *job)
{
    worker *w = GW_OWNER(host, worker, host);
    sim_writer_start(&w->writer, &w->server->process, w->engine, job);
}

static void spill(gw_engine_host *host, gw_spill_job *job)
{
    worker *w = GW_OWNER(host, worker, host);
    sim_spill_submit(&w->spill, &w->server->process, w->engine, job);
}

static void cancel_save(gw_engine_host *host)
{
    GW_OWNER(host, worker, host)->writer.cancelled = true;
}

bool sim_update_is_a_followers(const gw_update *update)
{
    return GW_OWNER(update->options, const gw_shard, options)->backup;
}

bool sim_server_is_behind(const sim_process *process, const sim_process *trainer)
{
    const server *s = GW_OWNER(process, const server, process);
    for (const worker *w = s->workers; w < workers_end(s); w++)
        if (w->engine->view.epoch <
            GW_OWNER(trainer->session, const gw_trainer, session)->view.epoch)
            return true;
    return false;
}

static void publish(const gw_engine *engine)
{
    if (engine->recovering || !sim_plan_copies())
        return;
    GW_LIST_EACH (shard, &engine->shards, const gw_shard, in_engine)
        for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
            if (c->updates && c->elements)
                sim_read_part(sim_tensor_of(&shard->spec), c->index, SIM_VALUES,
                              c->planes[GW_PLANE_VALUES]->span.data);
}

void sim_servers_publish(void)
{
    GW_LIST_EACH (process, &world.processes, sim_process, link) {
        if (process->ended || !process->session || process->session->role != GW_ROLE_SERVER)
            continue;
        const server *s = GW_OWNER(process, server, process);
        for (const worker *w = s->workers; w && w < workers_end(s); w++)
            publish(w->engine);
    }
}

static void on_msg_to_engine(void *owner, const gw_msg *msg)
{
    if (msg->type == GW_MSG_VIEW)
        publish(((worker *)owner)->engine);
    gw_engine_control(((worker *)owner)->engine, msg);
}

static void on_msg_to_session(void *owner, const gw_msg *msg)
{
    gw_session_send(&((worker *)owner)->server->session, msg);
}

static void on_resume(sim_event *event)
{
    gw_engine_resume(GW_OWNER(event, worker, resume)->engine);
}

static void resume_soon(gw_engine_host *host)
{
    sim_after(&GW_OWNER(host, worker, host)->resume, sim_latency() / 4);
}

static void start_worker(server *s, worker *w)
{
    static const gw_conn_events engine_end = {.message = on_msg_to_engine};
    static const gw_conn_events session_end = {.message = on_msg_to_session};
    sim_conn *mailbox = sim_connect(&s->process, &s->process, SIM_MAILBOX);
    *w = (worker){.server = s,
                  .host = {.tell = tell,
                           .save = save,
                           .spill = spill,
                           .cancel_save = cancel_save,
                           .resume_soon = resume_soon},
                  .resume = {.run = on_resume, .process = &s->process},
                  .heap = {.take = take, .give = give, .afford = afford},
                  .inbox = sim_memory_new(plan.buffer_count * plan.settings.job.chunk_size),
                  .to_engine = &mailbox->conn,
                  .to_session = &mailbox->peer->conn};
    sim_restore_equip(&w->host);
    gw_conn_adopt(w->to_engine, &session_end, w);
    gw_conn_adopt(w->to_session, &engine_end, w);
    w->engine = gw_engine_new(
        &(gw_engine_config){.host = &w->host,
                            .dialer = &s->process.dialer,
                            .coordinator_host = "sim",
                            .heap = &w->heap,
                            .kernels = plan.rounds ? gw_kernels_find("auto") : &sim_kernels,
                            .settings = &s->settings,
                            .log = &s->process.log,
                            .now = &s->process.now,
                            .server = s->session.rank,
                            .index = (uint32_t)(w - s->workers),
                            .inbox = w->inbox,
                            .buffer_count = plan.buffer_count,
                            .quota = plan.quota});
}

static void stop_worker(worker *w)
{
    publish(w->engine);
    gw_engine_free(w->engine);
    gw_buf_free(&w->spill.file);
    gw_conn_close(&w->to_engine);
    gw_conn_close(&w->to_session);
    sim_memory_free(w->inbox, "an inbox");
    SIM_REQUIRE(!w->taken, "%s leaked %" PRIu64 " bytes of blocks", w->server->process.log.who,
                w->taken);
}

/* ---- The session ---- */

static void on_admitted(gw_session *session)
{
    server *s = GW_OWNER(session, server, session);
    s->workers = sim_alloc(plan.settings.server.engines * sizeof *s->workers);
    for (worker *w = s->workers; w < workers_end(s); w++)
        start_worker(s, w);
    s->listener.open = true;
}

static void on_control(gw_session *session, const gw_msg *msg)
{
    server *s = GW_OWNER(session, server, session);
    for (worker *w = s->workers; w < workers_end(s); w++)
        gw_conn_send(w->to_engine, msg);
}

static void on_ended(gw_session *session, const gw_error *why)
{
    server *s = GW_OWNER(session, server, session);
    s->process.outcome = *why;
    s->listener.open = false;
}

static void on_connection(sim_listener *listener, uint32_t engine, gw_conn *conn)
{
    if (GW_OWNER(conn, sim_conn, conn)->kind == SIM_CONTROL)
        sim_succession_redirect(conn);
    else
        gw_engine_accept(GW_OWNER(listener, server, listener)->workers[engine].engine, conn);
}

/* ---- Life ---- */

/* Trainers dial only owners, so any other engine that waits for them holds up every checkpoint. */
static void check_waiting(const worker *w)
{
    const gw_engine *engine = w->engine;
    if (!engine->recovering)
        return;
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++)
        if (engine->view.owners[partition] == engine->number)
            return;
    sim_violation("an engine of %s waits for trainers, but owns nothing",
                  w->server->process.log.who);
}

static void tick(sim_process *process)
{
    server *s = GW_OWNER(process, server, process);
    gw_session_tick(&s->session);
    for (worker *w = s->workers; w && w < workers_end(s); w++) {
        gw_engine_tick(w->engine);
        check_quota(w);
        check_waiting(w);
    }
    if (s->session.ended)
        sim_process_end(process);
}

static void destroy(sim_process *process)
{
    static const gw_error killed = {.status = GW_ERR_SYSTEM, .text = "killed"};
    server *s = GW_OWNER(process, server, process);
    gw_session_end(&s->session, &killed);
    for (worker *w = s->workers; w && w < workers_end(s); w++)
        stop_worker(w);
    sim_launcher_note_exit(process);
}

void sim_server_start(uint32_t index)
{
    static const gw_session_events events = {on_admitted, on_control, on_ended};
    server *s = SIM_NEW(server);
    s->process.tick = tick;
    s->process.destroy = destroy;
    s->process.session = &s->session;
    s->listener = (sim_listener){&s->process, false, on_connection};
    sim_process_start(&s->process, "server", index);
    sim_member_settings(&s->settings);
    if (index >= plan.settings.job.servers && plan.succession)
        snprintf(s->settings.net.coordinator, sizeof s->settings.net.coordinator, "%s",
                 sim_succession_address());
    s->settings.server.engines = plan.settings.server.engines;
    s->session = (gw_session){.context = sim_context(&s->process, &s->settings),
                              .events = &events,
                              .role = GW_ROLE_SERVER,
                              .engines = (uint32_t)plan.settings.server.engines,
                              .advertised = {"sim", (uint16_t)(SIM_COORDINATOR_PORT + 1 + index)}};
    sim_listen(s->session.advertised.port, &s->listener);
    gw_session_start(&s->session);
}

void sim_server_stop(sim_process *process)
{
    gw_session_send(
        process->session,
        &(gw_msg){.type = GW_MSG_SAVE, .save = {.reason = GW_SAVE_FINAL, .text = "SIGTERM"}});
}
