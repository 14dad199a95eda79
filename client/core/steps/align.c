#include "client/core/steps/align.h"

#include <stdlib.h>

#include "client/core/connections/parts.h"
#include "client/core/steps/jumps.h"
#include "common/base/random.h"

enum { PUSHES_UNTIL_IN_STEP = 2, PUSHES_TO_HALVE_PATIENCE = 64 };

struct gw_tensor_align {
    gw_handle *tensor;
    gw_link link;         /* in `wanted` */
    uint64_t wanted_step; /* 1 + the last step that has waited for this trainer */
    uint64_t pushes_since_skip;
    uint64_t skipped_in; /* the `wait_number` of its last skip */
};

struct gw_align {
    gw_link wanted;       /* tensors in which a step waits for this trainer */
    gw_time patience;     /* how long a push is blocked before steps are skipped */
    uint64_t eased_at;    /* the pushes_since_skip at which `patience` was last halved */
    uint64_t blocked_op;  /* the id of the blocked push */
    uint64_t wait_number; /* each wait lets every tensor skip once */
    gw_time skip_at;      /* the end of the present wait */
    bool first_wait;      /* of that push, and so one that doubles `patience` */
};

gw_align *gw_align_new(void)
{
    gw_align *align = calloc(1, sizeof *align);
    if (align)
        gw_list_init(&align->wanted);
    return align;
}

gw_tensor_align *gw_tensor_align_new(gw_handle *tensor)
{
    gw_tensor_align *align = calloc(1, sizeof *align);
    if (align)
        align->tensor = tensor;
    return align;
}

void gw_tensor_align_free(gw_tensor_align *align)
{
    if (align)
        gw_list_remove(&align->link);
    free(align);
}

bool gw_align_in_step(const gw_handle *tensor)
{
    return !tensor->trainer->overtaken && tensor->align->pushes_since_skip > PUSHES_UNTIL_IN_STEP;
}

void gw_align_join(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    uint32_t rank = t->session.rank;
    if (gw_handle_async(tensor) && !tensor->spec.options.staleness)
        return;
    if (t->overtaken || rank >= t->view.trainer_count || !t->view.trainers[rank].initial)
        gw_list_add(&t->joining, &tensor->joining);
}

/* Under a quorum a trainer falls out of step time and again, so `patience` must also shrink. */
void gw_align_push(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    tensor->align->pushes_since_skip += !tensor->staged;
    if (tensor->align->pushes_since_skip >= t->align->eased_at + PUSHES_TO_HALVE_PATIENCE) {
        t->align->eased_at = tensor->align->pushes_since_skip;
        t->align->patience /= 2;
    }
    t->overtaken |= tensor->spec.options.quorum && tensor->next > tensor->pushed;
    gw_align_join(tensor);
}

void gw_align_note(gw_trainer *t, const gw_awaited_body *awaited)
{
    gw_handle *tensor = gw_handle_at(t, awaited->head.tensor);
    if (!tensor || (gw_handle_async(tensor) && awaited->barriers != t->barriers))
        return;
    tensor->align->wanted_step = GW_MAX(
        tensor->align->wanted_step, gw_handle_async(tensor) ? awaited->clock : awaited->step + 1);
    gw_list_add(&t->align->wanted, &tensor->align->link);
}

void gw_align_reset_clocks(gw_trainer *t)
{
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && gw_handle_async(tensor))
            tensor->clock = tensor->align->wanted_step = 0;
    }
}

static bool waits_for_others(const gw_handle *tensor)
{
    if (tensor->split && gw_handle_async(tensor))
        return gw_running(tensor)->kind == GW_OP_PULL;
    for (uint32_t i = 0; i < tensor->part_count; i++)
        if (gw_handle_async(tensor) ? tensor->parts[i].values_due : tensor->parts[i].answer_due)
            return true;
    return false;
}

/* A tensor whose request waits for other trainers while the program waits for it, or NULL. */
static const gw_handle *blocked_joining(gw_trainer *t)
{
    GW_LIST_EACH (tensor, &t->joining, gw_handle, joining) {
        /* A queued barrier or close waits for every request, and so for this one. */
        if (waits_for_others(tensor) &&
            (!gw_list_empty(&t->queued) || gw_handle_awaited(tensor) ||
             (tensor->group && gw_trainer_awaits_group(t, tensor->group))))
            return tensor;
    }
    return NULL;
}

/*
 * The first step that this trainer has not pushed. A staged step may have closed without its
 * decision.
 */
static uint64_t first_unpushed(const gw_handle *tensor)
{
    if (gw_handle_async(tensor))
        return tensor->clock;
    return tensor->staged ? GW_MAX(tensor->next + 1, tensor->reached) : tensor->next;
}

static bool would_skip_again(gw_trainer *t)
{
    GW_LIST_EACH (its, &t->align->wanted, gw_tensor_align, link)
        if (its->skipped_in == t->align->wait_number &&
            its->wanted_step > first_unpushed(its->tensor))
            return true;
    return false;
}

/*
 * Between once and twice `patience`. Two trainers that wait for each other and skip at the same
 * moment would only change places.
 */
static gw_time next_wait(const gw_trainer *t, gw_time patience)
{
    return patience + gw_mix(t->align->wait_number << 32 | t->session.rank) % patience;
}

/*
 * `patience` doubles for each push that exhausts it, so that it comes to exceed a slow step. It is
 * waited out again before a tensor is skipped twice: the others have moved on because of the first
 * skip, and the blocked push is likely about to end. One skip too many would put the trainer out of
 * step the other way.
 */
static bool must_skip(gw_trainer *t)
{
    const gw_handle *blocked = gw_list_empty(&t->align->wanted) ? NULL : blocked_joining(t);
    gw_time now = gw_trainer_now(t), patience = GW_MAX(t->align->patience, GW_TICK);
    gw_time longest = gw_trainer_settings(t)->job.step_timeout / 8;
    if (!blocked)
        return false;
    if (t->align->blocked_op != gw_running(blocked)->id) {
        t->align->blocked_op = gw_running(blocked)->id;
        t->align->wait_number++;
        t->align->first_wait = blocked->pushed || t->overtaken;
        t->align->skip_at = now + (gw_align_in_step(blocked) ? longest
                                   : t->align->first_wait    ? next_wait(t, patience)
                                                             : 0);
    } else if (would_skip_again(t)) {
        t->align->wait_number++;
        t->align->skip_at = now + next_wait(t, patience);
    }
    if (now < t->align->skip_at)
        return false;
    if (t->align->first_wait)
        t->align->patience = GW_MIN(2 * patience, longest);
    t->align->first_wait = false;
    return true;
}

/* Sends SKIP. The engine of a lane that is down sends AWAITED again when it reopens. */
static void skip_to_next(gw_handle *tensor)
{
    for (const gw_part *part = tensor->parts; part < tensor->parts + tensor->part_count; part++)
        if (part->lane->open)
            gw_conn_send(part->lane->conn, &(gw_msg){.type = GW_MSG_SKIP,
                                                     .skip = {.head.tensor = tensor->id,
                                                              .step = first_unpushed(tensor),
                                                              .clock = tensor->clock}});
}

static void skip(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    GW_ASSERT(tensor->align->wanted_step > first_unpushed(tensor)); /* so no gradient is lost */
    tensor->align->skipped_in = t->align->wait_number;
    t->align->eased_at = 0;
    if (gw_handle_async(tensor))
        tensor->clock = tensor->align->wanted_step;
    else if (tensor->staged)
        tensor->reached = tensor->align->wanted_step;
    else
        gw_jump_to(tensor, tensor->align->wanted_step);
    tensor->entered = false;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        gw_handle *each = gw_handle_at(t, id);
        if (each) /* a push that is under way counts as the first after the skip */
            each->align->pushes_since_skip = gw_linked(&each->joining);
    }
}

void gw_align_progress(gw_trainer *t)
{
    bool blocked = must_skip(t);
    GW_LIST_EACH (its, &t->align->wanted, gw_tensor_align, link) {
        gw_handle *tensor = its->tensor;
        bool unpushed = tensor->align->wanted_step > first_unpushed(tensor);
        if ((tensor->pushes_queued && tensor->state != GW_AWAITING_GROUP) || (unpushed && !blocked))
            continue;
        if (unpushed)
            skip(tensor);
        if (tensor->align->wanted_step > (gw_handle_async(tensor) ? 0 : tensor->pushed))
            skip_to_next(tensor);
        gw_list_remove(&tensor->align->link);
    }
}
