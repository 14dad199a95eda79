#include "client/core/steps/iterations.h"

#include <stdlib.h>

#include "client/core/connections/leave.h"
#include "client/core/steps/align.h"
#include "client/core/steps/unsaved.h"

/*
 * After this long without a step, a trainer that has pushed every tensor has ended its iteration.
 */
#define STANDSTILL (250 * GW_MS)

enum { MOST_DOUBLINGS = 10 };

/* An asynchronous tensor uses only `ever_trained`. */
struct gw_tensor_iteration {
    uint32_t steps, stride;    /* steps in the open iteration, and in the one before */
    uint32_t empty, slack;     /* how many at the end of each only dropped a backward pass */
    bool trained, was_trained; /* whether each had a step other than those */
    bool ever_trained;
    uint64_t ended_at; /* its step when the latest iteration ended; 0 if it had taken none */
};

typedef enum {
    UNPAUSED,
    PAUSING, /* at an iteration's end, until its steps have closed */
    PAUSED   /* the coordinator has been told, and has yet to send PROCEED */
} pause_state;

struct gw_iterations {
    bool open;            /* a step has begun since the last end */
    bool has_ended;       /* some iteration has */
    uint32_t last_tensor; /* 1 + the id of the tensor that began the last step, or 0 */
    gw_time last_step_at;

    /* What the program has been seen to do. */
    bool by_call;       /* it calls gw_end_iteration(), so nothing else ends an iteration */
    bool by_optimizer;  /* it steps gradwire.torch's optimizers */
    bool irregular;     /* it has left a tensor out of an iteration, and then pushed it again */
    bool between_steps; /* since its last step, it has declared or attached something */
    bool ends_late;     /* it did so before its last iteration ended, and is expected to again */
    bool has_saved;     /* since its last step, it has asked for a checkpoint */

    /* What the coordinator knows. */
    bool listed;      /* it can work out the latest end from the last list of steps that it got */
    uint64_t repeats; /* iterations since that list */

    /* Pausing. */
    pause_state state;
    bool wished;  /* the coordinator has a checkpoint that waits for the next end */
    bool offered; /* the trainer has paused since its last step */
    uint64_t due; /* the step of a periodic checkpoint that has yet to be taken, or 0 */
    uint64_t pauses;
    gw_time pausing_since;
    unsigned given_up; /* pauses in a row whose steps did not close */
};

gw_iterations *gw_iterations_new(void)
{
    return calloc(1, sizeof(gw_iterations));
}

gw_tensor_iteration *gw_tensor_iteration_new(void)
{
    return calloc(1, sizeof(gw_tensor_iteration));
}

bool gw_iteration_is_pausing(const gw_trainer *t)
{
    return t->iterations->state != UNPAUSED;
}

const gw_handle *gw_iteration_last_stepped(const gw_trainer *t)
{
    return t->iterations->last_tensor ? gw_handle_at(t, t->iterations->last_tensor - 1) : NULL;
}

/* Runs the statement that follows for each of the tensors that make up iterations. */
#define EACH_TENSOR(tensor, t)                                                                     \
    for (gw_handle * (tensor) = next_tensor(t, 0); tensor;                                         \
         (tensor) = next_tensor(t, (tensor)->id + 1))

static gw_handle *next_tensor(const gw_trainer *t, size_t id)
{
    for (; id < gw_handle_count(t); id++)
        if (gw_handle_at(t, id) && gw_handle_iterates(gw_handle_at(t, id)))
            return gw_handle_at(t, id);
    return NULL;
}

/* ---- Telling the coordinator ---- */

/* Whether this trainer's ends are also the job's. A replacement's are not until it is in step. */
static bool in_step(const gw_trainer *t)
{
    if (t->initial || t->overtaken)
        return true;
    EACH_TENSOR (tensor, t)
        if (tensor->iteration->was_trained && !gw_align_in_step(tensor))
            return false;
    return t->iterations->has_ended;
}

static void report(gw_trainer *t, gw_iteration_end end, bool with_steps)
{
    const gw_iterations *all = t->iterations;
    gw_buf list = {0};
    for (gw_handle *tensor = with_steps ? next_tensor(t, 0) : NULL; tensor;
         tensor = next_tensor(t, tensor->id + 1)) {
        const gw_tensor_iteration *its = tensor->iteration;
        gw_iteration_step step = {gw_handle_projected_step(tensor), tensor->id,
                                  all->open ? its->steps : its->stride,
                                  all->open ? its->empty : its->slack};
        if (its->ended_at || its->steps)
            gw_buf_add(&list, &step, sizeof step);
    }
    end.certain = all->has_ended && !all->open;
    end.in_step = in_step(t);
    end.exhaustive |= all->by_call || all->irregular;
    end.steps = gw_buf_bytes(&list);
    if (list.failed)
        gw_trainer_give_up(t, &(gw_error){.status = GW_ERR_LIMIT,
                                          .text = "out of memory for an iteration's steps"});
    else
        gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_ITERATION, .iteration = end});
    gw_buf_free(&list);
}

/* ---- Pausing ---- */

/*
 * The furthest step of any asynchronous tensor. If one leads, it is the engines that ask for
 * periodic checkpoints.
 */
static uint64_t furthest_asynchronous(const gw_trainer *t)
{
    uint64_t step = 0;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && gw_handle_async(tensor) && !gw_spec_is_scratch(&tensor->spec))
            step = GW_MAX(step, tensor->reached);
    }
    return step;
}

/* The step of the furthest tensor that the open iteration trains, if a checkpoint is due there. */
static uint64_t due_step(const gw_trainer *t)
{
    uint64_t every = gw_trainer_settings(t)->job.checkpoint_every, from = 0, to = 0;
    EACH_TENSOR (tensor, t) {
        const gw_tensor_iteration *its = tensor->iteration;
        uint64_t heading = every && its->trained ? gw_handle_projected_step(tensor) : 0;
        if (heading > to) {
            to = heading;
            from = its->ended_at ? its->ended_at : to - GW_MIN(to, its->steps);
        }
    }
    return to && to / every > from / every && to >= furthest_asynchronous(t) ? to : 0;
}

bool gw_iteration_wants_save(const gw_trainer *t)
{
    const gw_iterations *all = t->iterations;
    return !all->offered && (all->due || all->wished || due_step(t));
}

static void pause_if_needed(gw_trainer *t, uint64_t due)
{
    gw_iterations *all = t->iterations;
    if (all->offered || all->state != UNPAUSED)
        return;
    all->due = due ? due : all->due;
    if ((!all->due && !all->wished) || gw_unsaved_is_marked(t))
        return;
    all->state = PAUSING;
    all->pausing_since = gw_trainer_now(t);
    all->offered = true;
    gw_iteration_progress(t);
}

static bool is_being_changed(const gw_handle *tensor)
{
    GW_LIST_EACH (op, &tensor->ops, const gw_op, link)
        if (gw_op_ends_step(op) || op->kind == GW_OP_STORE)
            return true;
    return false;
}

void gw_iteration_progress(gw_trainer *t)
{
    gw_iterations *all = t->iterations;
    if (all->state != PAUSING)
        return;
    EACH_TENSOR (tensor, t)
        if (is_being_changed(tensor))
            return;
    all->state = PAUSED;
    all->given_up = 0;
    all->listed = false;
    gw_unsaved_report(t);
    report(t, (gw_iteration_end){.pause = ++all->pauses, .due = all->due}, true);
}

void gw_iteration_proceed(gw_trainer *t, const gw_iteration_end *proceed)
{
    gw_iterations *all = t->iterations;
    if (all->state == PAUSED && proceed->pause == all->pauses) {
        all->state = UNPAUSED;
        all->due = 0;
    }
    all->wished = proceed->wish != GW_PAUSE_NOWHERE;
    if (proceed->wish != GW_PAUSE_AT_ANY)
        return;
    if (all->state == PAUSED) /* a new coordinator may not have heard of it */
        all->state = PAUSING;
    all->offered = all->state != UNPAUSED;
    all->pausing_since = gw_trainer_now(t);
    gw_iteration_tick(t);
}

/*
 * If so, the program's next push begins a new iteration, unless it declares another tensor first.
 */
static bool has_pushed_everything(const gw_trainer *t)
{
    EACH_TENSOR (tensor, t) {
        const gw_tensor_iteration *its = tensor->iteration;
        bool mean = tensor->spec.options.rule == GW_RULE_AVERAGE;
        bool untrained = t->iterations->by_optimizer && !its->was_trained;
        if (!its->trained && !(mean && (its->steps || untrained)))
            return false;
    }
    return true;
}

/*
 * Guesses at an end that only the next push would confirm. That push may be long in coming, as
 * during an evaluation.
 */
static bool stands_between_iterations(const gw_trainer *t)
{
    const gw_iterations *all = t->iterations;
    if (!all->open)
        return all->has_ended;
    if (all->has_saved)
        return true;
    if (gw_unsaved_may_be_behind(t)) /* a local optimizer may be running */
        return false;
    return !all->by_call && (all->between_steps || !all->ends_late) &&
           gw_trainer_now(t) - all->last_step_at >= STANDSTILL && has_pushed_everything(t);
}

/*
 * Trainers that push from several threads can each keep back a step that another's pause waits for.
 * A pause is therefore given up in the end. The wait doubles each time, in case steps are merely
 * slow.
 */
void gw_iteration_tick(gw_trainer *t)
{
    gw_iterations *all = t->iterations;
    gw_time patience = 2 * gw_trainer_settings(t)->job.dead_after << all->given_up;
    if (all->state == PAUSING && gw_trainer_now(t) - all->pausing_since > patience) {
        all->state = UNPAUSED;
        all->offered = false;
        all->given_up += all->given_up < MOST_DOUBLINGS;
    } else if (!all->offered && stands_between_iterations(t)) {
        pause_if_needed(t, due_step(t));
    }
}

/* ---- Ending an iteration ---- */

/* Returns whether the tensor did just what it had done in the iteration before. */
static bool end_tensor(gw_handle *tensor)
{
    gw_tensor_iteration *its = tensor->iteration;
    uint64_t step = its->ended_at || its->steps ? gw_handle_projected_step(tensor) : 0;
    bool repeated = its->steps == its->stride && its->empty == its->slack &&
                    step == its->ended_at + its->stride;
    its->ended_at = step;
    its->stride = its->steps;
    its->slack = its->empty;
    its->steps = its->empty = 0;
    its->was_trained = its->trained;
    its->trained = false;
    return repeated;
}

static void end_iteration(gw_trainer *t, bool last)
{
    gw_iterations *all = t->iterations;
    if (!all->open)
        return;
    uint64_t due = due_step(t);
    bool first = !all->has_ended;
    EACH_TENSOR (tensor, t)
        all->listed &= end_tensor(tensor);
    all->open = false;
    all->ends_late = all->between_steps;
    all->has_ended = true;
    all->repeats = all->listed ? all->repeats + 1 : 0;
    bool reliable = in_step(t);
    if (reliable ? !all->listed || all->by_call || all->irregular || last : first)
        report(t, (gw_iteration_end){.repeats = all->repeats, .exhaustive = last},
               reliable && !all->listed);
    all->listed = reliable;
    pause_if_needed(t, due);
}

/* From the first call on, the coordinator must not work out ends that it has not been told of. */
static void end_by_call(gw_trainer *t)
{
    bool first = !t->iterations->by_call;
    t->iterations->by_call = true;
    if (first && !t->iterations->open)
        report(t, (gw_iteration_end){0}, false);
    end_iteration(t, false);
}

/*
 * A group steps as one, so the first push of a new member begins a new iteration if the others have
 * finished their step.
 */
static bool group_has_stepped(const gw_handle *member)
{
    EACH_TENSOR (tensor, member->trainer)
        if (tensor->group == member->group && tensor->iteration->trained)
            return !gw_handle_steps_queued(tensor);
    return false;
}

/*
 * A tensor's second push begins an iteration. So may the first push of a tensor that starts late,
 * but only if the iteration before is complete and the program has since done what it does between
 * steps.
 */
static bool begins_iteration(const gw_trainer *t, const gw_handle *pushed)
{
    const gw_iterations *all = t->iterations;
    if (all->by_call || pushed->iteration->trained)
        return !all->by_call;
    if (pushed->group && !pushed->iteration->ever_trained && group_has_stepped(pushed))
        return true;
    if (!all->between_steps || !all->has_ended || pushed->iteration->was_trained)
        return false;
    EACH_TENSOR (tensor, t)
        if (tensor->iteration->was_trained && !tensor->iteration->trained)
            return false;
    return true;
}

/*
 * Whether the step is a real one. gradwire.torch drops a backward pass by taking an optimizer's
 * tensors through an empty step.
 */
static bool trains(const gw_trainer *t, const gw_op *op)
{
    bool empty = op->kind == GW_OP_DISCARD || (!gw_op_decides(op) && !op->in.data && !op->weight);
    return !empty || !t->iterations->by_optimizer;
}

/*
 * The coordinator checks a restore at the first end of an iteration, so an asynchronous tensor's
 * second push reports one.
 */
static void note_asynchronous_step(gw_trainer *t, gw_handle *tensor)
{
    gw_iterations *all = t->iterations;
    if (tensor->iteration->ever_trained && !all->has_ended && !all->open && !all->by_call) {
        all->has_ended = true;
        report(t, (gw_iteration_end){0}, false);
    }
    tensor->iteration->ever_trained = true;
}

static bool admit_step(gw_trainer *t, const gw_op *op)
{
    gw_iterations *all = t->iterations;
    gw_tensor_iteration *its = op->tensor->iteration;
    if (gw_handle_async(op->tensor)) {
        note_asynchronous_step(t, op->tensor);
        return true;
    }
    if (trains(t, op)) {
        if (begins_iteration(t, op->tensor))
            end_iteration(t, false);
        if (all->state != UNPAUSED)
            return false;
        all->irregular |= its->ever_trained && !its->was_trained && !its->trained;
        its->trained = its->ever_trained = true;
    }
    its->steps++;
    its->empty = trains(t, op) ? 0 : its->empty + 1;
    all->open = true;
    gw_unsaved_note_step(t);
    all->between_steps = all->has_saved = all->offered = false;
    all->last_tensor = op->tensor->id + 1;
    all->last_step_at = gw_trainer_now(t);
    return true;
}

bool gw_iteration_admit(gw_trainer *t, const gw_op *op)
{
    gw_iterations *all = t->iterations;
    if (gw_trainer_settings(t)->job.mode == GW_MODE_ROUNDS ||
        (op->tensor && gw_spec_is_scratch(&op->tensor->spec)))
        return true;
    all->between_steps |= op->kind == GW_OP_ATTACH || op->kind == GW_OP_DECLARE;
    if (all->state != UNPAUSED)
        return op->kind == GW_OP_PULL || op->kind == GW_OP_STAGE || op->kind == GW_OP_ATTACH;
    switch (op->kind) {
    case GW_OP_DECLARE:
        all->by_optimizer |= gw_spec_is_bookkeeping(&op->tensor->spec);
        return true;
    case GW_OP_DROP:
        all->listed = false;
        gw_unsaved_report(t); /* the job's last checkpoint may have the tensor */
        return true;
    case GW_OP_SAVE:
        all->has_saved = true;
        return true;
    case GW_OP_END_ITERATION:
        end_by_call(t);
        return true;
    case GW_OP_CLOSE:
        end_iteration(t, true);
        return all->state == UNPAUSED;
    default:
        return !op->tensor || !gw_op_ends_step(op) || admit_step(t, op);
    }
}
