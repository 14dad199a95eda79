#include "tests/sim/verdict.h"

#include <stdio.h>

#include "server/coordinator/control/modules.h"
#include "tests/sim/coordinator.h"
#include "tests/sim/iterations.h"
#include "tests/sim/net.h"
#include "tests/sim/plan.h"
#include "tests/sim/resizing.h"
#include "tests/sim/succession.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

static struct {
    gw_time ending;         /* when it first had an outcome, or SIM_NEVER */
    uint64_t failed_writes; /* the tally's, at the start */
    bool only_lacked_state; /* its trainers finished, but the last save was without their state */
    bool placed, server_lost, signalled; /* as its last coordinator knew */
} job;

static bool is_trainer(const sim_process *process)
{
    return process->session->role == GW_ROLE_TRAINER;
}

/* ---- What happened ---- */

void sim_verdict_begin(void)
{
    job.ending = SIM_NEVER;
    job.failed_writes = tally.failed_writes;
}

static void note_ending(const gw_coordinator *c)
{
    if (c && gw_coordinator_outcome(c)->ending)
        job.ending = GW_MIN(job.ending, world.now);
}

void sim_verdict_observe(const sim_conn *conn, const gw_msg *msg)
{
    const gw_coordinator *c = sim_coordinator();
    note_ending(c);
    if (msg->type == GW_MSG_END)
        conn->process->told = true;
    if (msg->type == GW_MSG_LEAVE && !msg->outcome.status && c && !gw_coordinator_outcome(c)->ended)
        conn->peer->process->closed = true;
}

void sim_verdict_note_outcome(const gw_coordinator *c)
{
    note_ending(c);
    job.placed = c->job.placed;
    job.only_lacked_state = c->job.stop.finished && c->saver.lacking;
    job.server_lost = c->job.outcome.server_lost;
    job.signalled = false;
    for (const gw_member *server = c->members.servers; server < gw_members_end(&c->members);
         server++)
        job.signalled |= server->stopping;
}

/* Whether the member ended without an END, having decided that the coordinator was gone. */
static bool gave_up(const sim_process *member)
{
    return !member->told &&
           member->outcome.status == (member->session->job ? GW_ERR_JOB : GW_ERR_TIMEOUT);
}

bool sim_is_victim(const sim_process *process)
{
    const sim_process *coordinator = sim_coordinator_process();
    return process->harm ||
           (process->session && coordinator->harm && (coordinator->cut_off || gave_up(process)));
}

/* It never got in, because its one address was a harmed server's or a replaced coordinator's. */
static bool is_stranded(const sim_process *member)
{
    const gw_session *s = member->session;
    if (s->job || s->discovery.count)
        return false;
    if (sim_succession_has_left(s->discovery.tried))
        return true;
    GW_LIST_EACH (server, &world.processes, const sim_process, link) {
        char address[GW_ADDRESS_BYTES];
        if (!server->harm || !server->session || is_trainer(server))
            continue;
        gw_address_format(&server->session->advertised, address);
        if (strcmp(s->discovery.tried, address) == 0)
            return true;
    }
    return false;
}

/* ---- The job ---- */

static bool someone_could_not_join(void)
{
    GW_LIST_EACH (member, &world.processes, const sim_process, link)
        if (member->session && !member->session->job && !member->newcomer &&
            (sim_is_victim(member) || is_stranded(member)))
            return true;
    return false;
}

static bool too_many_trainers_lost(void)
{
    const gw_settings *s = &plan.settings;
    uint64_t lost = 0, spare = s->job.min_trainers ? s->job.trainers - s->job.min_trainers : 0;
    bool restarted =
        plan.launcher_restarts && s->job.rejoin_wait && !sim_coordinator_process()->harm;
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        if (!process->session || !is_trainer(process) || !sim_is_victim(process))
            continue;
        uint32_t rank = process->session->rank; /* it may not have heard which it was given */
        bool extra = rank >= s->job.trainers && rank != GW_ANY_RANK;
        lost += !extra;
        restarted &= !process->newcomer || extra;
    }
    return lost > spare && !restarted;
}

static bool a_server_never_joined(void)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->harm && process->session && !is_trainer(process) && !process->session->job)
            return true;
    return false;
}

static bool a_server_was_stopped(void)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->stopped)
            return true;
    return false;
}

/* Whether the message names a harmed process: by its pid, or by its rank if it never joined. */
static bool names_a_victim(const char *cause)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        char by_pid[32], by_rank[32];
        if (!process->session || !sim_is_victim(process))
            continue;
        snprintf(by_pid, sizeof by_pid, "pid %u)", process->identity.pid);
        snprintf(by_rank, sizeof by_rank, "rank %u ", process->session->rank);
        if (strstr(cause, by_pid) ||
            (is_trainer(process) && !process->session->job && strstr(cause, by_rank)))
            return true;
    }
    return false;
}

static void judge_failure(const gw_error *failure)
{
    if (failure->status == GW_ERR_TIMEOUT) {
        SIM_REQUIRE(!job.placed && someone_could_not_join(), "the job got stuck: %s",
                    failure->text);
        tally.join_timeouts++;
        return;
    }
    if (failure->status == GW_ERR_STORAGE) {
        SIM_REQUIRE(tally.failed_writes > job.failed_writes, "the disk was sound: %s",
                    failure->text);
        tally.lost_to_disks++;
        return;
    }
    if (strstr(failure->text, "half written")) {
        SIM_REQUIRE(sim_any_write_was_cut_off(), "every write had ended: %s", failure->text);
        tally.lost_to_trainers++;
        return;
    }
    if (job.only_lacked_state && !job.server_lost) {
        SIM_REQUIRE(sim_iterations_may_lack_state(), "the state was sent: %s", failure->text);
        tally.lost_state++;
        return;
    }
    bool lost_server = job.server_lost || (!job.placed && a_server_never_joined());
    bool explained = job.server_lost ? sim_servers_may_be_lost()
                     : job.signalled ? a_server_was_stopped()
                                     : lost_server || too_many_trainers_lost();
    SIM_REQUIRE(explained, "the job should have survived: %s", failure->text);
    SIM_REQUIRE(names_a_victim(failure->text), "the wrong process was blamed: %s", failure->text);
    ++*(lost_server     ? &tally.lost_to_servers
        : job.signalled ? &tally.lost_to_signals
                        : &tally.lost_to_trainers);
}

/* ---- Its processes ---- */

/* A launcher also restarts a trainer that was killed after it had closed. */
static bool rank_has_closed(uint32_t rank)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->closed && process->session->rank == rank)
            return true;
    return false;
}

/* Returns the tally of the excuse for a process that never joined, or NULL if it has none. */
static uint64_t *excuse_outsider(const sim_process *outsider)
{
    bool refused = outsider->outcome.status == GW_ERR_REFUSED;
    if (job.ending <= outsider->ended_at && (refused || gave_up(outsider)))
        return &tally.latecomers;
    tally.full_jobs += refused && outsider->session->rank == GW_ANY_RANK;
    if (refused && is_trainer(outsider) &&
        (outsider->newcomer || rank_has_closed(outsider->session->rank)))
        return &tally.refused_ranks;
    return gave_up(outsider) && is_stranded(outsider) ? &tally.stranded_members : NULL;
}

/* Returns the tally of the excuse for a process that ended otherwise than its job, or NULL. */
static uint64_t *excuse(const sim_process *survivor)
{
    const sim_process *coordinator = sim_coordinator_process();
    gw_status status = survivor->outcome.status;
    if (coordinator->harm &&
        (gave_up(survivor) || (coordinator->cut_off && status == GW_ERR_EVICTED)))
        return &tally.orphans;
    if (status)
        return survivor->session->job ? NULL : excuse_outsider(survivor);
    bool left = is_trainer(survivor) ? survivor->closed : sim_server_was_drained(survivor);
    return left ? &tally.early_leavers : NULL;
}

static void judge_survivor(const sim_process *survivor, const gw_error *first)
{
    const gw_error *its = &survivor->outcome;
    if (its->status == first->status && (!its->status || !strcmp(its->text, first->text)))
        return;
    uint64_t *count = excuse(survivor);
    SIM_REQUIRE(count, "%s ended with \"%s\", but the job with \"%s\"", survivor->log.who,
                its->text, first->text);
    ++*count;
}

void sim_verdict_end(void)
{
    const sim_process *coordinator = sim_coordinator_process();
    if (coordinator->outcome.status)
        judge_failure(&coordinator->outcome);
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->session && !process->harm)
            judge_survivor(process, &coordinator->outcome);
    sim_iterations_end(job.server_lost);
    SIM_REQUIRE(!sim_conns_open(), "%zu connections were never closed", sim_conns_open());
    tally.coordinator_deaths += coordinator->harm != SIM_UNHARMED;
    tally.failed_jobs += coordinator->outcome.status != GW_OK;
    tally.finished_jobs += !coordinator->harm && !coordinator->outcome.status;
}
