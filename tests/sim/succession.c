#include "tests/sim/succession.h"

#include <stdio.h>

#include "common/proto/discovery.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/log/stored.h"
#include "tests/sim/coordinator.h"
#include "tests/sim/dial.h"
#include "tests/sim/net.h"
#include "tests/sim/plan.h"
#include "tests/sim/resizing.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

#define LEASE (SIM_DEAD_AFTER / 2)

enum { FIRST_SPARE_PORT = 100, SPARE_PORTS = 28 };

struct sim_term {
    sim_process *process;
    gw_coordinator **logic;
    const gw_coordinator_host *host;
    char address[16];
    gw_time renewed, doubted;

    gw_bytes records, audit; /* on their way; the whole state that they must lead to */
    bool whole, refused;
    sim_event arrival, answer;
    gw_link link;
};

static struct {
    sim_process process; /* only something to be cut off from */
    gw_buf state;
    gw_link terms;
    sim_term *holder;
    uint32_t term_count;
    bool over;
    sim_event watch;
} store;

void sim_succession_draw(void)
{
    gw_settings *s = &plan.settings;
    if (plan.large || plan.rounds || !sim_one_in(4))
        return;
    plan.succession = sim_one_in(3) ? SIM_RESTART : SIM_ELECTION;
    plan.launcher_watches = false;
    s->job.coordinator_wait = 24 * SIM_DEAD_AFTER; /* longer than every outage together */
    if (s->job.rejoin_wait &&
        plan.launcher_restarts) /* a trainer that is cut off takes that to exit */
        s->job.rejoin_wait += s->job.coordinator_wait;
    snprintf(plan.succession == SIM_RESTART ? s->server.state_dir : s->server.etcd, GW_SETTING_TEXT,
             "sim");
    sim_trace("a coordinator that is lost is %s", *s->server.etcd ? "replaced" : "restarted");
}

void sim_succession_reset(void)
{
    gw_buf_free(&store.state);
    memset(&store, 0, sizeof store);
    snprintf(store.process.log.who, sizeof store.process.log.who, "the store");
    gw_list_init(&store.terms);
}

/* ---- Writes ---- */

static gw_bytes lasting_copy(gw_bytes bytes)
{
    void *copy = sim_alloc(bytes.size);
    if (bytes.size)
        memcpy(copy, bytes.data, bytes.size);
    return (gw_bytes){copy, bytes.size};
}

static gw_bytes whole_state(gw_coordinator *coordinator)
{
    gw_buf state = {0};
    gw_state_write(coordinator, &state);
    gw_bytes copy = lasting_copy(gw_buf_bytes(&state));
    gw_buf_free(&state);
    return copy;
}

static void audit(const sim_term *term)
{
    gw_coordinator_config config = {.host = &(gw_coordinator_host){0},
                                    .settings = &plan.settings,
                                    .now = &world.now,
                                    .job = 1,
                                    .state = gw_buf_bytes(&store.state)};
    gw_coordinator *recovered;
    gw_error err;
    SIM_REQUIRE(!gw_coordinator_new(&config, &recovered, &err), "%s", err.text);
    gw_bytes state = whole_state(recovered);
    SIM_REQUIRE(state.size == term->audit.size && !memcmp(state.data, term->audit.data, state.size),
                "the stored changes do not add up to the coordinator's state");
    gw_coordinator_free(recovered);
}

static bool reaches_store(const sim_term *term)
{
    return plan.succession == SIM_RESTART ||
           sim_reachable_at(term->process, &store.process) <= world.now;
}

/* A write may arrive after its writer has died. */
static void on_arrival(sim_event *event)
{
    sim_term *term = GW_OWNER(event, sim_term, arrival);
    if (term->process->ended && sim_one_in(2))
        return;
    if (!reaches_store(term)) {
        sim_after(event, GW_TICK);
        return;
    }
    term->refused = term != store.holder || store.over;
    tally.refused_writes += term->refused;
    if (!term->refused) {
        store.state.size = term->whole ? 0 : store.state.size;
        gw_buf_add(&store.state, term->records.data, term->records.size);
        if (term->audit.size)
            audit(term);
    }
    sim_after(&term->answer, sim_latency());
}

static void on_answer(sim_event *event)
{
    sim_term *term = GW_OWNER(event, sim_term, answer);
    if (term->refused)
        sim_process_end(term->process);
    else
        gw_coordinator_kept(*term->logic);
}

static void keep(gw_coordinator_host *host, gw_bytes records, bool whole)
{
    GW_LIST_EACH (term, &store.terms, sim_term, link) {
        if (term->host != host)
            continue;
        SIM_REQUIRE(!term->arrival.pending && !term->answer.pending, "two writes are under way");
        term->records = lasting_copy(records);
        term->whole = whole;
        term->audit = sim_one_in(8) ? whole_state(*term->logic) : (gw_bytes){0};
        sim_after(&term->arrival, sim_latency());
    }
}

/* ---- Terms ---- */

static bool is_standby(const sim_process *process)
{
    const gw_session *session = process->session;
    return session && session->role == GW_ROLE_SERVER && session->job && !session->ended;
}

/* Whether some server can become the coordinator: now if `at_once`, or else perhaps later. */
static bool has_candidate(bool at_once)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (is_standby(process) &&
            (!at_once ||
             GW_MAX(process->paused_until, sim_reachable_at(process, &store.process)) <= world.now))
            return true;
    return false;
}

static bool any_server_harmed(void)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->harm == SIM_HARMED && process->session &&
            process->session->role == GW_ROLE_SERVER)
            return true;
    return false;
}

static void on_election_tick(sim_event *event)
{
    sim_process *last = store.holder->process;
    bool elected = plan.succession == SIM_ELECTION;
    bool vacant = elected ? world.now - store.holder->renewed > LEASE : last->ended;
    if (vacant && elected && !has_candidate(false)) {
        store.over = true;
        last->harm = any_server_harmed() ? SIM_HARMED : last->harm;
    }
    if (store.over)
        return;
    sim_after(event, GW_TICK);
    if (!vacant || (elected ? !has_candidate(true) : !sim_one_in(10)))
        return;
    tally.takeovers += elected;
    tally.coordinator_restarts += !elected;
    sim_coordinator_take_over(elected ? FIRST_SPARE_PORT + store.term_count % SPARE_PORTS
                                      : SIM_COORDINATOR_PORT,
                              gw_buf_bytes(&store.state));
}

sim_term *sim_term_begin(sim_process *process, gw_coordinator **logic, uint16_t port,
                         gw_coordinator_config *config)
{
    sim_term *term = store.holder = SIM_NEW(sim_term);
    *term = (sim_term){.process = process,
                       .logic = logic,
                       .host = config->host,
                       .renewed = world.now,
                       .arrival.run = on_arrival,
                       .answer = {.run = on_answer, .process = process}};
    snprintf(term->address, sizeof term->address, "sim:%u", port);
    config->address = term->address;
    config->host->keep = keep;
    gw_list_add(&store.terms, &term->link);
    store.term_count++;
    store.watch.run = on_election_tick;
    sim_after(&store.watch, GW_TICK);
    return term;
}

/*
 * A coordinator ends only some ticks after its lease, since nothing may depend on its noticing at
 * once.
 */
void sim_term_tick(sim_term *term)
{
    const gw_job_outcome *outcome = gw_coordinator_outcome(*term->logic);
    bool holds = term == store.holder && !store.over;
    if (holds && reaches_store(term))
        term->renewed = world.now;
    bool in_doubt = world.now - term->renewed > LEASE;
    term->doubted = !in_doubt ? 0 : term->doubted ? term->doubted : world.now;
    bool lost_its_host = plan.succession == SIM_ELECTION && store.term_count > 1 &&
                         !has_candidate(true) && any_server_harmed();
    if ((outcome->abandoned && !outcome->ended) || lost_its_host)
        term->process->harm = SIM_HARMED;
    if (outcome->everyone_knows || outcome->abandoned) {
        store.over |= holds && reaches_store(term);
        sim_process_end(term->process);
    } else if (in_doubt && world.now - term->doubted >= 2 * GW_TICK) {
        sim_process_end(term->process);
    }
}

bool sim_succession_pending(void)
{
    return store.holder && !store.over;
}

/* A member that knows only the first coordinator's address cannot find a second. */
bool sim_succession_ready(void)
{
    uint64_t informed = 0;
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        const gw_session *session = process->session;
        if (session && !session->ended && plan.succession == SIM_ELECTION &&
            !session->discovery.count)
            return false;
        if (session && session->job && session->discovery.count == plan.settings.job.servers)
            informed++;
        else if (session && !session->ended && !session->job)
            return plan.succession == SIM_RESTART &&
                   session->started + SIM_DEAD_AFTER > process->now;
    }
    return plan.succession == SIM_RESTART ||
           (plan.succession && informed >= plan.settings.job.servers + plan.settings.job.trainers);
}

const sim_process *sim_succession_store(void)
{
    return &store.process;
}

const char *sim_succession_address(void)
{
    return store.holder->address;
}

bool sim_succession_has_left(const char *address)
{
    GW_LIST_EACH (term, &store.terms, const sim_term, link)
        if (strcmp(term->address, address) == 0)
            return strcmp(store.holder->address, address) != 0;
    return false;
}

void sim_succession_redirect(gw_conn *conn)
{
    bool held = world.now - store.holder->renewed <= LEASE;
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_ELSEWHERE,
                                 .join = {.job = 1, .address = held ? store.holder->address : ""}});
    gw_conn_close(&conn);
}

void sim_succession_aim(gw_settings *settings)
{
    if (plan.succession != SIM_ELECTION)
        return;
    if (store.holder)
        snprintf(settings->net.coordinator, sizeof settings->net.coordinator, "%s",
                 store.holder->address);
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (is_standby(process) && !process->harm && !sim_server_was_drained(process))
            gw_address_format(&process->session->advertised, settings->net.coordinator);
}
