#include "tests/sim/launcher.h"

#include <signal.h>

#include "tests/sim/coordinator.h"
#include "tests/sim/faults.h"
#include "tests/sim/plan.h"
#include "tests/sim/server.h"
#include "tests/sim/succession.h"
#include "tests/sim/trainer/trainer.h"
#include "tests/sim/world.h"

typedef struct errand {
    sim_event event;
    uint32_t index;
    const sim_process *exited;
} errand;

static unsigned errands;
static bool coordinator_started;

static void plan_errand(void (*run)(sim_event *), uint32_t index, const sim_process *exited,
                        gw_time delay)
{
    errand *e = SIM_NEW(errand);
    *e = (errand){{.run = run}, index, exited};
    errands++;
    sim_after(&e->event, delay);
}

static const errand *take_errand(sim_event *event)
{
    errands--;
    return GW_OWNER(event, errand, event);
}

static void start_coordinator(sim_event *event)
{
    take_errand(event);
    sim_coordinator_start();
    coordinator_started = true;
}

static sim_process *newest(void)
{
    return GW_OWNER(world.processes.prev, sim_process, link);
}

static void start_server(sim_event *event)
{
    sim_server_start(take_errand(event)->index);
    sim_faults_consider_start(newest());
}

static void start_trainer(sim_event *event)
{
    sim_trainer_start(take_errand(event)->index);
    sim_faults_consider_start(newest());
}

static void start_joiner(sim_event *event)
{
    sim_trainer_join(take_errand(event)->index);
}

/* Whether the coordinator has the rank as this process's, or as nobody's yet. */
static bool holds_rank(const gw_coordinator *coordinator, const sim_process *trainer)
{
    uint32_t pid;
    return gw_coordinator_trainer(coordinator, trainer->session->rank, &pid) == GW_ABSENT ||
           pid == trainer->identity.pid;
}

static void on_exit_seen(sim_event *event)
{
    const errand *e = take_errand(event);
    gw_coordinator *coordinator = sim_coordinator();
    bool trainer = e->exited->session->role == GW_ROLE_TRAINER;
    if (!coordinator && (!coordinator_started || sim_succession_pending()))
        plan_errand(on_exit_seen, e->index, e->exited, GW_TICK);
    if (!coordinator || (trainer && e->exited->session->job && !holds_rank(coordinator, e->exited)))
        return;
    bool tells = plan.launcher_watches && sim_coordinator_process()->paused_until <= world.now &&
                 (!trainer || holds_rank(coordinator, e->exited));
    if (tells && trainer)
        gw_coordinator_trainer_exited(coordinator, e->index,
                                      (gw_process_end){SIGKILL, "was killed"});
    else if (tells)
        gw_coordinator_server_exited(coordinator, e->exited->identity.host, e->exited->identity.pid,
                                     (gw_process_end){SIGKILL, "was killed"});
    if (trainer && plan.launcher_restarts && !gw_coordinator_outcome(coordinator)->ended)
        plan_errand(start_trainer, e->index, NULL,
                    sim_below(sim_one_in(4) ? 1500 * GW_MS : plan.think));
}

void sim_launcher_note_exit(const sim_process *process)
{
    if (process->outcome.status && !process->newcomer)
        plan_errand(on_exit_seen, process->session->rank, process, sim_below(2 * GW_MS));
}

void sim_launch_job(void)
{
    gw_time spread = sim_one_in(8) ? 300 * GW_MS : GW_MS;
    coordinator_started = false;
    plan_errand(start_coordinator, 0, NULL, sim_below(spread));
    for (uint32_t i = 0; i < plan.settings.servers; i++)
        plan_errand(start_server, i, NULL, sim_below(spread));
    for (uint32_t rank = 0; rank < plan.settings.trainers; rank++)
        plan_errand(start_trainer, rank, NULL, sim_below(spread));
    uint64_t extra = gw_rank_count(&plan.settings) - plan.settings.trainers;
    for (uint32_t i = 0; i < plan.joiners; i++) {
        bool named = extra && sim_one_in(3);
        plan_errand(
            start_joiner,
            named ? (uint32_t)(plan.settings.trainers + sim_below(extra)) : GW_ANY_RANK, NULL,
            sim_below(spread + (plan.think + 8 * plan.latency) * plan.epochs * plan.steps * 3));
    }
}

bool sim_launcher_busy(void)
{
    return errands || world.running || sim_succession_pending();
}
