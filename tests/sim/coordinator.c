#include "tests/sim/coordinator.h"

#include "tests/sim/dial.h"
#include "tests/sim/plan.h"
#include "tests/sim/restore.h"
#include "tests/sim/storage.h"
#include "tests/sim/succession.h"
#include "tests/sim/verdict.h"
#include "tests/sim/world.h"

typedef struct coordinator {
    sim_process process;
    sim_listener listener;
    gw_coordinator *logic;
    sim_term *term; /* NULL unless it can be replaced */
} coordinator;

static coordinator *latest;

static void tick(sim_process *process)
{
    coordinator *it = GW_OWNER(process, coordinator, process);
    const gw_job_outcome *outcome = gw_coordinator_outcome(it->logic);
    gw_coordinator_tick(it->logic);
    if (it->term)
        sim_term_tick(it->term);
    else if (outcome->everyone_knows)
        sim_process_end(process);
}

static void destroy(sim_process *process)
{
    coordinator *it = GW_OWNER(process, coordinator, process);
    process->outcome = gw_coordinator_outcome(it->logic)->failure;
    if (it == latest)
        sim_verdict_note_outcome(it->logic);
    gw_coordinator_free(it->logic);
    it->logic = NULL;
}

static void on_connection(sim_listener *listener, uint32_t engine, gw_conn *conn)
{
    (void)engine;
    gw_coordinator_accept(GW_OWNER(listener, coordinator, listener)->logic, conn);
}

void sim_coordinator_take_over(uint16_t port, gw_bytes state)
{
    coordinator *it = latest = SIM_NEW(coordinator);
    it->process = (sim_process){.tick = tick, .destroy = destroy};
    it->listener = (sim_listener){&it->process, true, on_connection};
    sim_process_start(&it->process, "coordinator", port);
    gw_coordinator_config config = {.host = sim_storage_open(&it->process),
                                    .settings = &plan.settings,
                                    .log = &it->process.log,
                                    .now = &it->process.now,
                                    .job = 1,
                                    .identity = "simulated",
                                    .state = state};
    gw_error err;
    if (plan.restores && !state.size)
        sim_restore_configure(&config);
    it->term = plan.succession ? sim_term_begin(&it->process, &it->logic, port, &config) : NULL;
    SIM_REQUIRE(!gw_coordinator_new(&config, &it->logic, &err), "%s", err.text);
    gw_coordinator_reserve_ranks(it->logic);
    if (state.size)
        gw_coordinator_resume(it->logic, 0, plan.succession == SIM_RESTART);
    sim_listen(port, &it->listener);
}

void sim_coordinator_start(void)
{
    sim_coordinator_take_over(SIM_COORDINATOR_PORT, (gw_bytes){0});
}

const sim_process *sim_coordinator_process(void)
{
    return &latest->process;
}

gw_coordinator *sim_coordinator(void)
{
    return latest ? latest->logic : NULL;
}

void sim_coordinator_reset(void)
{
    latest = NULL;
    sim_storage_reset();
    sim_succession_reset();
}
