#include "tests/sim/job.h"

#include "tests/sim/arrays.h"
#include "tests/sim/coordinator.h"
#include "tests/sim/dial.h"
#include "tests/sim/faults.h"
#include "tests/sim/iterations.h"
#include "tests/sim/launcher.h"
#include "tests/sim/ledger/pushes.h"
#include "tests/sim/ledger/staged.h"
#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/weights.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/reduce.h"
#include "tests/sim/restore.h"
#include "tests/sim/rounds.h"
#include "tests/sim/rows.h"
#include "tests/sim/server.h"
#include "tests/sim/staleness.h"
#include "tests/sim/trainer/decisions.h"
#include "tests/sim/trainer/survivor.h"
#include "tests/sim/verdict.h"
#include "tests/sim/world.h"

#define LONGEST_JOB (200 * SIM_DEAD_AFTER)

void sim_job_observe(const sim_conn *conn, const gw_msg *msg)
{
    sim_verdict_observe(conn, msg);
    sim_decisions_observe(conn, msg);
    sim_iterations_observe(conn, msg);
    sim_survivor_observe(conn->process, msg);
    if (msg->type == GW_MSG_STORE) /* a write may replace a version that the ledger has not seen */
        sim_servers_publish();
}

static void run(bool large, bool restores)
{
    sim_plan_draw(large, restores);
    sim_routes_reset();
    sim_coordinator_reset();
    sim_memory_reset();
    sim_faults_reset();
    sim_tags_begin();
    sim_versions_begin();
    sim_writes_begin();
    sim_pushes_begin();
    sim_decisions_begin();
    sim_rows_begin();
    sim_staleness_begin();
    sim_reduce_begin();
    sim_arrays_begin();
    sim_verdict_begin();
    sim_iterations_begin();
    if (restores)
        sim_restore_begin();
    sim_launch_job();
    while (sim_launcher_busy()) {
        SIM_REQUIRE(world.now < LONGEST_JOB, "the job does not end");
        sim_step();
    }
    sim_verdict_end();
    if (plan.rounds)
        sim_rounds_end();
    sim_weights_end();
    sim_staged_end();
    sim_rows_end();
    sim_world_end();
}

uint64_t sim_run_job(uint64_t seed, bool large, bool verbose)
{
    sim_restore_forget();
    sim_world_begin(seed, verbose);
    run(large, false);
    uint64_t digest = world.digest;
    if (!sim_restore_possible() || !sim_one_in(3))
        return digest;
    sim_world_begin(~seed, verbose);
    sim_trace("A SECOND JOB restores the last checkpoint");
    run(large, true);
    return digest ^ world.digest;
}
