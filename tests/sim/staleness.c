#include "tests/sim/staleness.h"

#include <inttypes.h>

#include "tests/sim/ledger/versions.h"
#include "tests/sim/plan.h"
#include "tests/sim/rows.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

/* A place in a program: after so many barriers, and so many pushes to a tensor since. */
typedef struct place {
    uint64_t barriers, pushes[SIM_MAX_TENSORS];
    uint64_t skipped[SIM_MAX_TENSORS]; /* as the last of those ended; it may skip during a pull */
} place;

struct sim_progress {
    sim_progress *next;
    const sim_process *process;
    uint32_t rank;
    const gw_handle *handles;
    bool first;         /* of its rank, and so an initial member unless it is harmed */
    place called, done; /* `called` counts a close as a barrier that never ends */
};

typedef struct push {
    struct push *next;
    const sim_progress *trainer;
    sim_tag gradient;
    uint64_t barriers, ordinal; /* its place in the program */
    uint64_t number;            /* on its trainer's clock, which adds what that had skipped */
    bool bounded;               /* its trainer was in step when it made it */
    bool done, to_save;
} push;

static sim_progress *trainers;
static push *pushes[SIM_MAX_TENSORS];

void sim_staleness_begin(void)
{
    trainers = NULL;
    memset(pushes, 0, sizeof pushes);
}

sim_progress *sim_progress_new(const sim_process *process, uint32_t rank, const gw_handle *handles)
{
    sim_progress *trainer = SIM_NEW(sim_progress);
    *trainer = (sim_progress){.next = trainers,
                              .process = process,
                              .rank = rank,
                              .handles = handles,
                              .first = !process->newcomer};
    for (const sim_progress *other = trainers; !plan.large && other; other = other->next)
        trainer->first &= other->rank != rank;
    return trainers = trainer;
}

/* An initial member's clock is its count of pushes, unless a quorum on another tensor makes it
 * skip. */
static bool counts_its_pushes(const sim_progress *trainer)
{
    return trainer->first && !sim_plan_has(SIM_QUORUM);
}

/* A replacement's clock starts where the engines say, and moves on when it skips. */
static uint64_t skipped(const sim_progress *trainer, uint32_t tensor)
{
    uint64_t clock = trainer->handles[tensor].clock;
    return counts_its_pushes(trainer) ? 0 : clock - GW_MIN(clock, trainer->done.pushes[tensor]);
}

/*
 * Whether other trainers' pulls must wait for this one. They do for a replacement once it has
 * pushed.
 */
static bool in_step(const sim_progress *trainer, uint32_t tensor)
{
    bool lives = !trainer->process->harm && !trainer->process->outcome.status;
    return lives && (trainer->first || trainer->handles[tensor].pushed);
}

static void move_on(place *at, gw_op_kind kind, uint32_t tensor, sim_tag gradient)
{
    if (kind == GW_OP_BARRIER || kind == GW_OP_CLOSE)
        *at = (place){.barriers = kind == GW_OP_CLOSE ? UINT64_MAX : at->barriers + 1};
    at->pushes[tensor] += gradient != 0;
}

void sim_progress_call(sim_progress *trainer, gw_op_kind kind, uint32_t tensor, sim_tag gradient)
{
    move_on(&trainer->called, kind, tensor, gradient);
    if (!gradient || !sim_is_async(tensor))
        return;
    push *made = SIM_NEW(push);
    *made = (push){.next = pushes[tensor],
                   .trainer = trainer,
                   .gradient = gradient,
                   .barriers = trainer->called.barriers,
                   .ordinal = trainer->called.pushes[tensor],
                   .number = trainer->called.pushes[tensor] + skipped(trainer, tensor),
                   .bounded = in_step(trainer, tensor)};
    pushes[tensor] = made;
    tally.async_pushes++;
}

/* A trainer may skip while a push is queued behind a pull, and the push then gets a later number.
 */
static uint64_t number_of(const push *p, uint32_t tensor)
{
    return p->done ? p->number : GW_MAX(p->number, p->ordinal + skipped(p->trainer, tensor));
}

void sim_progress_done(sim_progress *trainer, gw_op_kind kind, uint32_t tensor, sim_tag gradient)
{
    if (kind == GW_OP_CONNECT)
        trainer->called.barriers = trainer->done.barriers =
            GW_OWNER(trainer->process->session, const gw_trainer, session)->view.barriers;
    move_on(&trainer->done, kind, tensor, gradient);
    if (gradient)
        trainer->done.skipped[tensor] = skipped(trainer, tensor);
    for (push *p = pushes[tensor]; p; p = p->next) {
        if (p->gradient != gradient)
            continue;
        p->number = number_of(p, tensor);
        p->done = true;
    }
}

static bool has(uint32_t tensor, sim_tag version, uint64_t chunk, sim_tag gradient)
{
    return sim_is_table(tensor) ? sim_row_has(version, gradient)
                                : sim_version_has(version, chunk, gradient);
}

void sim_check_staleness(const sim_progress *reader, uint32_t tensor, uint64_t chunk,
                         sim_tag version)
{
    uint64_t bound = gw_bound_value(plan.tensors[tensor].spec.options.staleness);
    uint64_t barriers = reader->done.barriers,
             own = reader->done.pushes[tensor] + reader->done.skipped[tensor];
    uint64_t due = own > bound ? own - bound : 0;
    for (const sim_progress *other = trainers; due && other; other = other->next) {
        const place *at = &other->called;
        SIM_REQUIRE(
            !in_step(other, tensor) || at->barriers > barriers ||
                (at->barriers == barriers && at->pushes[tensor] + skipped(other, tensor) >= due),
            "rank %u pulled tensor %u after %" PRIu64 " pushes, too far ahead of rank %u",
            reader->rank, tensor, own, other->rank);
    }
    for (const push *p = pushes[tensor]; p; p = p->next) {
        bool bounded = p->bounded && !p->trainer->process->harm && p->barriers == barriers &&
                       number_of(p, tensor) <= due;
        if (bounded || (p->done && (p->trainer == reader || p->barriers < barriers)))
            SIM_REQUIRE(has(tensor, version, chunk, p->gradient),
                        "rank %u pulled chunk %" PRIu64 " of tensor %u without push %" PRIu64
                        " of rank %u",
                        reader->rank, chunk, tensor, p->number, p->trainer->rank);
        tally.bounded_pulls += bounded && p->trainer != reader;
        tally.replacement_bounds += bounded && p->trainer != reader && !p->trainer->first;
    }
}

void sim_staleness_note_save(void)
{
    for (uint32_t tensor = 0; tensor < plan.tensor_count; tensor++)
        for (push *p = pushes[tensor]; p; p = p->next)
            p->to_save = p->done;
}

void sim_check_saved(uint32_t tensor, uint64_t chunk, sim_tag version)
{
    for (const push *p = pushes[tensor]; p; p = p->next)
        SIM_REQUIRE(!p->to_save || has(tensor, version, chunk, p->gradient),
                    "a checkpoint lacks push %" PRIu64 " of rank %u to tensor %u", p->number,
                    p->trainer->rank, tensor);
}
