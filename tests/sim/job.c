/* One run, and the judgement of how it ended. */
#include "tests/sim/job.h"

#include <stdio.h>

#include "tests/sim/cast.h"
#include "tests/sim/faults.h"
#include "tests/sim/ledger.h"
#include "tests/sim/plan.h"
#include "tests/sim/reduce.h"
#include "tests/sim/resizing.h"
#include "tests/sim/restore.h"
#include "tests/sim/rounds.h"
#include "tests/sim/rows.h"
#include "tests/sim/staleness.h"
#include "tests/sim/tally.h"

#define LONGEST_JOB (200 * SIM_DEAD_AFTER)

static bool survivable(const char *cause)
{
    const gw_settings *s = &plan.settings;
    uint64_t lost = 0, spare = s->min_trainers ? s->trainers - s->min_trainers : 0;
    bool restarted = plan.launcher_restarts && s->rejoin_wait;
    if (sim_servers_may_be_lost(cause))
        return false;
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        if (process->harm && !process->session)
            return false;
        if (!process->harm || process->session->role == GW_ROLE_SERVER)
            continue;
        bool extra = process->by_hand && process->session->rank >= s->trainers;
        lost += !extra;
        restarted &= !process->by_hand || extra;
    }
    return lost <= spare || restarted;
}

static bool names_a_victim(const char *cause)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        char name[32];
        snprintf(name, sizeof name, "pid %u)", process->identity.pid);
        if (process->harm && strstr(cause, name))
            return true;
    }
    return false;
}

/* Whether a member never got in because the one address that it had was a harmed server's. */
static bool someone_is_stranded(void)
{
    GW_LIST_EACH (server, &world.processes, const sim_process, link) {
        char address[GW_ADDRESS_BYTES];
        if (!server->harm || !server->session || server->session->role != GW_ROLE_SERVER)
            continue;
        gw_address_format(&server->session->advertised, address);
        GW_LIST_EACH (member, &world.processes, const sim_process, link) {
            const gw_session *s = member->session;
            if (s && !s->job && !s->trail.count && strcmp(s->trail.tried, address) == 0)
                return true;
        }
    }
    return false;
}

static void judge_cause(const sim_process *coordinator)
{
    const gw_error *failure = &coordinator->outcome;
    SIM_REQUIRE(!strstr(failure->text, "step_timeout"), "the job got stuck: %s", failure->text);
    if (!failure->status || coordinator->harm ||
        (strstr(failure->text, "join_timeout") && someone_is_stranded()))
        return;
    SIM_REQUIRE(!survivable(failure->text), "the job should have survived: %s", failure->text);
    SIM_REQUIRE(names_a_victim(failure->text), "the wrong process was blamed: %s", failure->text);
}

/* A trainer may have closed before the failure, and a replacement may have come after the end. */
static void judge_survivor(const sim_process *survivor, const sim_process *coordinator)
{
    const gw_error *its = &survivor->outcome, *first = &coordinator->outcome;
    bool trainer = survivor->session->role == GW_ROLE_TRAINER;
    bool agrees = its->status == first->status && (!its->status || !strcmp(its->text, first->text));
    bool excused = !survivor->session->job || ((trainer || plan.resizes) && !its->status);
    bool orphaned = coordinator->harm && (strstr(its->text, "died or is cut off") || !its->status ||
                                          its->status == GW_ERR_EVICTED);
    bool missed_the_end = !trainer && !first->status && plan.succession == SIM_ELECTION &&
                          strstr(its->text, "none took its place");
    SIM_REQUIRE(agrees || excused || orphaned || missed_the_end,
                "%s ended with \"%s\", but the job with \"%s\"", survivor->log.who, its->text,
                first->text);
}

static void judge(void)
{
    const sim_process *coordinator = sim_coordinator_process();
    judge_cause(coordinator);
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->session && !process->harm)
            judge_survivor(process, coordinator);
    SIM_REQUIRE(!sim_conns_open(), "%zu connections were never closed", sim_conns_open());
    tally.coordinator_deaths += coordinator->harm != SIM_UNHARMED;
    tally.failed_jobs += coordinator->outcome.status != GW_OK;
    tally.finished_jobs += !coordinator->harm && !coordinator->outcome.status;
}

void sim_job_observe(const sim_conn *conn, const gw_msg *msg)
{
    (void)conn;
    if (msg->type == GW_MSG_STORE) /* which may overwrite a version that nobody has seen */
        sim_servers_publish();
}

static void run(bool large, bool restores)
{
    sim_plan_draw(large, restores);
    sim_routes_reset();
    sim_coordinator_reset();
    sim_memory_reset();
    sim_faults_reset();
    sim_ledger_begin();
    sim_rows_begin();
    sim_staleness_begin();
    sim_reduce_begin();
    if (restores)
        sim_restore_begin();
    sim_launch_job();
    while (sim_launcher_busy()) {
        SIM_REQUIRE(world.now < LONGEST_JOB, "the job does not end");
        sim_step();
    }
    judge();
    if (plan.rounds)
        sim_rounds_end();
    sim_ledger_end();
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
