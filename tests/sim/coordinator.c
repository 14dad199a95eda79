/* The coordinator as a process of its own. */
#include "tests/sim/cast.h"
#include "tests/sim/plan.h"

static struct {
    sim_process process;
    sim_listener listener;
    gw_coordinator *logic;
} it;

static void tick(sim_process *process)
{
    gw_coordinator_tick(it.logic);
    if (gw_coordinator_outcome(it.logic)->everyone_knows)
        sim_process_end(process);
}

static void destroy(sim_process *process)
{
    process->outcome = gw_coordinator_outcome(it.logic)->failure;
    gw_coordinator_free(it.logic);
    it.logic = NULL;
}

static void on_guest(sim_listener *listener, uint32_t engine, gw_conn *conn)
{
    (void)listener;
    (void)engine;
    gw_coordinator_accept(it.logic, conn);
}

void sim_coordinator_start(void)
{
    it.process = (sim_process){.tick = tick, .destroy = destroy};
    it.listener = (sim_listener){&it.process, true, on_guest};
    sim_process_start(&it.process, "coordinator", 0);
    gw_coordinator_config config = {.host = sim_storage_open(&it.process),
                                    .settings = &plan.settings,
                                    .log = &it.process.log,
                                    .now = &it.process.now,
                                    .job = 1,
                                    .identity = "simulated"};
    gw_error err;
    SIM_REQUIRE(!gw_coordinator_new(&config, &it.logic, &err), "%s", err.text);
    sim_listen(SIM_COORDINATOR_PORT, &it.listener);
}

const sim_process *sim_coordinator_process(void)
{
    return &it.process;
}

gw_coordinator *sim_coordinator(void)
{
    return it.logic;
}
