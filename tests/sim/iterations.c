/*
 * While only the initial trainers take synchronous steps, the job goes through one sequence of
 * iterations: in each epoch, as many as its busiest rank runs. A checkpoint must then have the
 * steps of some prefix of that sequence, or say that it does not.
 */
#include "tests/sim/iterations.h"

#include <inttypes.h>

#include "server/coordinator/control/modules.h"
#include "tests/sim/coordinator.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/restore.h"
#include "tests/sim/rows.h"
#include "tests/sim/tally.h"
#include "tests/sim/verdict.h"
#include "tests/sim/world.h"

enum { NO_EPOCH = SIM_MAX_EPOCHS };

/* A place in the sequence: after so many iterations of an epoch. */
typedef struct place {
    uint32_t epoch, iterations;
} place;

static struct {
    uint32_t begun[SIM_MAX_EPOCHS]; /* iterations, by the initial trainers */
    uint32_t latest_epoch;          /* in which anyone has taken a step */
    uint32_t newcomers_epoch;       /* the first in which another trainer has */
    uint32_t ambiguous_epoch; /* the first in which pushes do not show where an iteration ends */
    uint64_t flushed[SIM_MAX_EPOCHS]; /* a bit for each iteration after which an initial trainer
                                         sent its state */
    bool newcomer_flushed;
    uint64_t save_id;                  /* of the latest snapshot */
    gw_time attempted;                 /* when the save under way began */
    bool restarted;                    /* the save started over after its trainer had gone on */
    uint64_t trained[SIM_MAX_TENSORS]; /* as trainers were told before the job began to end */
    uint64_t saved[SIM_MAX_TENSORS];   /* in the newest checkpoint of checkpoint_dir */
    uint64_t failed_writes;            /* the tally's, at the start */
} run;

void sim_iterations_begin(void)
{
    memset(&run, 0, sizeof run);
    run.newcomers_epoch = run.ambiguous_epoch = NO_EPOCH;
    run.flushed[0] = 1;
    run.failed_writes = tally.failed_writes;
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        run.saved[i] = plan.tensors[i].first_step;
}

bool sim_iterates(uint32_t tensor)
{
    return !sim_is_async(tensor) && !sim_is_scratch(tensor);
}

uint32_t sim_steps_in_iteration(uint32_t epoch, uint32_t tensor)
{
    if (!sim_is_declared_in(epoch, tensor) || plan.epoch[epoch].idle >> tensor & 1)
        return 0;
    return 1 + (plan.twice >> tensor & 1);
}

void sim_iterations_note_ambiguity(uint32_t epoch)
{
    run.ambiguous_epoch = GW_MIN(run.ambiguous_epoch, epoch);
}

static bool is_ambiguous(void)
{
    return run.ambiguous_epoch <= run.latest_epoch;
}

void sim_iterations_note_call(const sim_call *call, bool initial)
{
    run.latest_epoch = GW_MAX(run.latest_epoch, call->epoch);
    if (initial)
        run.begun[call->epoch] = GW_MAX(run.begun[call->epoch], call->iterations + 1);
    else
        run.newcomers_epoch = GW_MIN(run.newcomers_epoch, call->epoch);
}

void sim_iterations_note_step(uint32_t tensor, uint64_t step)
{
    const gw_coordinator *c = sim_coordinator();
    if (c && !gw_coordinator_outcome(c)->ending && sim_iterates(tensor))
        run.trained[tensor] = GW_MAX(run.trained[tensor], step);
}

void sim_iterations_observe(const sim_conn *conn, const gw_msg *msg)
{
    if (msg->type == GW_MSG_SNAPSHOT || msg->type == GW_MSG_SETTLE)
        run.save_id = GW_MAX(run.save_id, msg->save.id);
    else if (msg->type == GW_MSG_SETTLED && msg->save.id == run.save_id)
        conn->peer->process->settled_at = world.now;
}

void sim_iterations_note_flush(const sim_call *call, bool initial)
{
    run.flushed[call->epoch] |= (uint64_t)initial << call->iterations;
    run.newcomer_flushed |= !initial;
}

static bool any_trainer_harmed(void)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->harm && process->session && process->session->role == GW_ROLE_TRAINER)
            return true;
    return false;
}

bool sim_iterations_may_lack_state(void)
{
    return plan.unsaved && (any_trainer_harmed() || run.newcomers_epoch != NO_EPOCH);
}

/* ---- The sequence ---- */

static uint64_t step_at(place at, uint32_t tensor)
{
    uint64_t step = plan.tensors[tensor].first_step;
    for (uint32_t epoch = 0; epoch <= at.epoch; epoch++)
        step += (uint64_t)(epoch < at.epoch ? run.begun[epoch] : at.iterations) *
                sim_steps_in_iteration(epoch, tensor);
    return step;
}

/* Whether `holds` is true of every synchronous tensor's saved step and its step at this place. */
static bool each_step(const gw_manifest *manifest, place at, bool (*holds)(uint64_t, uint64_t))
{
    for (const gw_ckpt_tensor *saved = manifest->tensors;
         saved < manifest->tensors + manifest->tensor_count; saved++) {
        uint32_t tensor = sim_tensor_of(&saved->spec);
        if (!sim_is_async(tensor) && !holds(saved->step, step_at(at, tensor)))
            return false;
    }
    return true;
}

static bool equal(uint64_t saved, uint64_t there)
{
    return saved == there;
}

static bool no_further(uint64_t saved, uint64_t there)
{
    return saved <= there;
}

/* The last place with the checkpoint's steps. With `overrun`, each epoch has one iteration more. */
static place find_place(const gw_manifest *manifest, bool overrun)
{
    place found = {NO_EPOCH, 0};
    for (place at = {0, 0}; at.epoch <= run.latest_epoch; at.epoch++)
        for (at.iterations = 0; at.iterations <= run.begun[at.epoch] + overrun; at.iterations++)
            found = each_step(manifest, at, equal) ? at : found;
    return found;
}

/*
 * Under a quorum, after a death that the job outlived, and wherever a newcomer trains alone,
 * tensors can drift apart for good. With even data, one initial trainer that lives on keeps them
 * together.
 */
static bool follows_the_sequence(const gw_manifest *manifest)
{
    const gw_coordinator *c = sim_coordinator();
    uint32_t dead = 0, newcomers = 0, initial_members = 0;
    for (const gw_member *m = c->members.trainers; m < c->members.servers; m++) {
        dead += m->presence == GW_DEAD;
        newcomers += m->presence != GW_ABSENT && !m->initial;
        initial_members += m->initial && m->presence != GW_DEAD;
    }
    if (sim_plan_has(SIM_QUORUM))
        return false;
    return (!newcomers && dead <= c->job.view.paused) ||
           (!plan.uneven && initial_members && run.newcomers_epoch >= run.latest_epoch &&
            each_step(manifest, (place){run.latest_epoch, run.begun[run.latest_epoch]},
                      no_further));
}

/* ---- Checkpoints ---- */

static const gw_save_request *request(void)
{
    return GW_OWNER(sim_coordinator()->queue.requests.next, gw_save_request, link);
}

static bool may_be_cut_short(void)
{
    const gw_coordinator *c = sim_coordinator();
    return gw_count_trainers(&c->members, GW_DEAD) || c->job.stop.signalled || run.restarted ||
           run.newcomers_epoch != NO_EPOCH || sim_plan_has(SIM_QUORUM);
}

bool sim_any_write_was_cut_off(void)
{
    for (uint32_t tensor = 0; tensor < plan.tensor_count; tensor++)
        if (sim_write_was_cut_off(tensor))
            return true;
    return sim_rows_write_was_cut_off();
}

/*
 * The coordinator waits only so long for a trainer that is blocked before its next attach. If a
 * fault made the save start over at a later step, the trainer may be waiting for that very save,
 * and stops holding it up after a second.
 */
static bool kept_the_save_waiting(uint32_t pid)
{
    gw_time deadline = run.attempted + GW_SECOND + (run.restarted ? 0 : 2 * SIM_DEAD_AFTER);
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->identity.pid == pid && process->settled_at > run.attempted &&
            process->settled_at < deadline)
            return false;
    return world.now >= deadline;
}

/* `at` is the checkpoint's place, if that is known. */
static void check_attached(const gw_manifest *manifest, const gw_ckpt_attached *saved, place at)
{
    sim_attached state;
    SIM_REQUIRE(saved->bytes == sizeof state, "attached state has changed its size");
    memcpy(&state, saved->data, sizeof state);
    tally.attached_states++;
    if (sim_restore_attached(saved->rank, (gw_bytes){saved->data, saved->bytes}))
        return;
    SIM_REQUIRE(state.rank == saved->rank, "rank %u is given the state of rank %u", saved->rank,
                state.rank);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        SIM_REQUIRE(sim_tensor_of(&manifest->tensors[i].spec) + 1 != state.tensor ||
                        state.step <= manifest->tensors[i].step,
                    "rank %u is given its state after step %" PRIu64 ", which was not saved",
                    state.rank, state.step);
    const gw_member *holder = &sim_coordinator()->members.trainers[state.rank];
    if (at.epoch == NO_EPOCH || plan.uneven || !holder->initial || holder->presence == GW_DEAD ||
        !state.tensor)
        return;
    bool exact = each_step(manifest, (place){state.epoch, state.iterations}, equal);
    SIM_REQUIRE(exact || kept_the_save_waiting(holder->pid),
                "rank %u is given its state after another iteration than was saved", state.rank);
    ++*(exact ? &tally.exact_states : &tally.overdue_states);
}

/* Only these may discard the snapshot of a save that a trainer asked for. A resize must wait. */
static bool lost_a_server_or_coordinator(void)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        bool lost = process->session
                        ? process->session->role == GW_ROLE_SERVER && sim_is_victim(process)
                        : process != sim_coordinator_process();
        if (lost)
            return true;
    }
    return false;
}

void sim_iterations_note_attempt(void)
{
    run.restarted = request()->released;
    if (run.restarted && request()->member) {
        SIM_REQUIRE(lost_a_server_or_coordinator(),
                    "a trainer's checkpoint starts over for no fault");
        tally.restarted_saves++;
    }
    run.attempted = world.now;
}

/*
 * Checks that a checkpoint was asked for or has a new step. A coordinator that takes over may not
 * know what the last one had saved.
 */
static void check_needed(const gw_manifest *manifest)
{
    bool any_step = false;
    for (size_t i = 0; i < manifest->tensor_count; i++)
        any_step |=
            manifest->tensors[i].step > run.saved[sim_tensor_of(&manifest->tensors[i].spec)];
    SIM_REQUIRE(any_step || request()->reason == GW_SAVE_ASKED || plan.succession,
                "nobody asked for a checkpoint that has no new step");
}

/* Without gw_end_iteration(), the coordinator takes a program to repeat its last iteration. */
static void check_place(const gw_manifest *manifest, place at)
{
    if (at.epoch != NO_EPOCH) {
        tally.whole_iterations++;
        return;
    }
    SIM_REQUIRE(!plan.ends_iterations &&
                    (is_ambiguous() || find_place(manifest, true).epoch != NO_EPOCH),
                "the checkpoint of step %" PRIu64 " lies within an iteration", manifest->step);
    tally.unmarked_changes++;
}

/* Whether the run really had one of the causes of drift that follows_the_sequence() names. */
static bool may_have_drifted(void)
{
    return run.newcomers_epoch != NO_EPOCH || any_trainer_harmed() ||
           sim_coordinator_process()->cut_off ||
           (sim_plan_has(SIM_QUORUM) && gw_rank_count(&plan.settings) > 1);
}

static bool was_flushed(const gw_manifest *manifest)
{
    for (place at = {0, 0}; at.epoch < plan.epochs; at.epoch++)
        for (at.iterations = 0; run.flushed[at.epoch] >> at.iterations; at.iterations++)
            if (run.flushed[at.epoch] >> at.iterations & 1 && each_step(manifest, at, equal))
                return true;
    return false;
}

static void check_contents(const gw_manifest *manifest, place at)
{
    for (size_t i = 0; i < manifest->tensor_count; i++)
        SIM_REQUIRE(!gw_spec_is_scratch(&manifest->tensors[i].spec),
                    "a checkpoint has a scratch tensor");
    tally.saves_beside_scratch += sim_is_scratch(plan.tensor_count - 1);
    if (!plan.unsaved || at.epoch == NO_EPOCH || run.newcomer_flushed)
        return;
    SIM_REQUIRE(was_flushed(manifest),
                "the checkpoint of step %" PRIu64 " lacks the trainers' state", manifest->step);
    tally.flushed_checkpoints++;
}

void sim_iterations_check(const gw_manifest *manifest)
{
    place at = {NO_EPOCH, 0};
    check_needed(manifest);
    if (manifest->mid_iteration) {
        SIM_REQUIRE(may_be_cut_short() || sim_any_write_was_cut_off(),
                    "a checkpoint is marked as half an iteration, though nothing cut one short");
        tally.half_iterations++;
    } else if (!plan.rounds && (follows_the_sequence(manifest) || !may_have_drifted())) {
        check_place(manifest, at = find_place(manifest, false));
    } else {
        tally.drifted_checkpoints += !plan.rounds && find_place(manifest, false).epoch == NO_EPOCH;
    }
    check_contents(manifest, at);
    for (size_t i = 0; i < manifest->attached_count; i++)
        check_attached(manifest, &manifest->attached[i],
                       is_ambiguous() ? (place){NO_EPOCH, 0} : at);
    tally.last_saves += request()->reason == GW_SAVE_FINAL;
}

void sim_iterations_check_halt(const gw_manifest *read)
{
    if (!sim_coordinator() || !follows_the_sequence(read) || is_ambiguous())
        return;
    SIM_REQUIRE(find_place(read, !plan.ends_iterations).epoch != NO_EPOCH,
                "a survivor has read an iteration that is half applied");
    tally.whole_halts++;
}

void sim_iterations_note_commit(const gw_manifest *manifest, const char *directory)
{
    if (strcmp(directory, plan.settings.job.checkpoint_dir) != 0)
        return;
    for (size_t i = 0; i < manifest->tensor_count; i++)
        run.saved[sim_tensor_of(&manifest->tensors[i].spec)] = manifest->tensors[i].step;
}

void sim_iterations_end(bool lost_a_server)
{
    if (!*plan.settings.job.checkpoint_dir || lost_a_server || sim_coordinator_process()->harm ||
        tally.failed_writes > run.failed_writes)
        return;
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        SIM_REQUIRE(run.saved[i] >= run.trained[i] || plan.tensors[i].dropped_at ||
                        !plan.tensors[i].initialized,
                    "tensor %u reached step %" PRIu64 ", and the job ended with step %" PRIu64
                    " saved",
                    i, run.trained[i], run.saved[i]);
}
