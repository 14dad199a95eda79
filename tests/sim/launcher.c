#include "tests/sim/launcher.h"

#include <signal.h>

#include "tests/sim/coordinator.h"
#include "tests/sim/faults.h"
#include "tests/sim/plan.h"
#include "tests/sim/server.h"
#include "tests/sim/succession.h"
#include "tests/sim/trainer/trainer.h"
#include "tests/sim/world.h"

typedef struct task {
    sim_event event;
    uint32_t index;
    const sim_process *exited;
} task;

static unsigned pending_tasks;
static bool coordinator_started;

static void schedule(void (*run)(sim_event *), uint32_t index, const sim_process *exited,
                     gw_time delay)
{
    task *e = SIM_NEW(task);
    *e = (task){{.run = run}, index, exited};
    pending_tasks++;
    sim_after(&e->event, delay);
}

static const task *take_task(sim_event *event)
{
    pending_tasks--;
    return GW_OWNER(event, task, event);
}

static void start_coordinator(sim_event *event)
{
    take_task(event);
    sim_coordinator_start();
    coordinator_started = true;
}

static sim_process *newest(void)
{
    return GW_OWNER(world.processes.prev, sim_process, link);
}

static void start_server(sim_event *event)
{
    sim_server_start(take_task(event)->index);
    sim_faults_consider_start(newest());
}

static void start_trainer(sim_event *event)
{
    sim_trainer_start(take_task(event)->index);
    sim_faults_consider_start(newest());
}

static void start_newcomer(sim_event *event)
{
    sim_trainer_join(take_task(event)->index);
}

/* Whether the coordinator knows this process as the rank's holder, or has seen no holder yet. */
static bool holds_rank(const gw_coordinator *coordinator, const sim_process *trainer)
{
    uint32_t pid;
    return gw_coordinator_trainer(coordinator, trainer->session->rank, &pid) == GW_ABSENT ||
           pid == trainer->identity.pid;
}

static void on_exit_seen(sim_event *event)
{
    const task *e = take_task(event);
    gw_coordinator *coordinator = sim_coordinator();
    bool trainer = e->exited->session->role == GW_ROLE_TRAINER;
    if (!coordinator && (!coordinator_started || sim_succession_pending()))
        schedule(on_exit_seen, e->index, e->exited, GW_TICK);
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
        schedule(start_trainer, e->index, NULL,
                 sim_below(sim_one_in(4) ? 1500 * GW_MS : plan.think));
}

void sim_launcher_note_exit(const sim_process *process)
{
    if (process->outcome.status && !process->newcomer)
        schedule(on_exit_seen, process->session->rank, process, sim_below(2 * GW_MS));
}

void sim_launch_job(void)
{
    gw_time spread = sim_one_in(8) ? 300 * GW_MS : GW_MS;
    coordinator_started = false;
    schedule(start_coordinator, 0, NULL, sim_below(spread));
    for (uint32_t i = 0; i < plan.settings.job.servers; i++)
        schedule(start_server, i, NULL, sim_below(spread));
    for (uint32_t rank = 0; rank < plan.settings.job.trainers; rank++)
        schedule(start_trainer, rank, NULL, sim_below(spread));
    uint64_t extra = gw_rank_count(&plan.settings) - plan.settings.job.trainers;
    for (uint32_t i = 0; i < plan.newcomers; i++) {
        bool named = extra && sim_one_in(3);
        schedule(
            start_newcomer,
            named ? (uint32_t)(plan.settings.job.trainers + sim_below(extra)) : GW_ANY_RANK, NULL,
            sim_below(spread + (plan.think + 8 * plan.latency) * plan.epochs * plan.steps * 3));
    }
}

bool sim_launcher_busy(void)
{
    return pending_tasks || world.running || sim_succession_pending();
}
