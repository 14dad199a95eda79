/*
 * Falling into step. A replacement joins each tensor above the open step, and a trainer that a
 * quorum has overtaken jumps ahead in each. Either can end up an iteration further on in one tensor
 * than in another, and would then wait in the first for trainers that wait for it in the second.
 * Engines tell it of each step that waits for it, and while the program is blocked on a push it
 * skips those steps. No gradient is lost, since it has made none for them.
 *
 * A slow lane or a slow peer looks the same from here, and a needless skip makes a gradient a step
 * old. So only a replacement's first push skips at once, and others after a short wait. Once two
 * pushes of a tensor have gone through with no skip, the replacement is steady there. It may still
 * be out of step, if the others were running ahead or absent, but skipping is then a last resort.
 *
 * With a bound on staleness it is pulls that wait, and a skip moves the replacement's clock on.
 */
#include "client/core/state.h"

#include "common/base/random.h"

enum { PUSHES_UNTIL_STEADY = 2, PUSHES_TO_HALVE_PATIENCE = 64 };

bool gw_align_steady(const gw_handle *tensor)
{
    return !tensor->trainer->overtaken && tensor->pushes_since_skip > PUSHES_UNTIL_STEADY;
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

/* Under a quorum a trainer falls out of step time and again, so its patience must also shrink. */
void gw_align_push(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    tensor->pushes_since_skip += !tensor->staged;
    if (tensor->pushes_since_skip >= t->eased_at + PUSHES_TO_HALVE_PATIENCE) {
        t->eased_at = tensor->pushes_since_skip;
        t->skip_patience /= 2;
    }
    t->overtaken |= tensor->spec.options.quorum && tensor->next > tensor->pushed;
    gw_align_join(tensor);
}

void gw_align_note(gw_trainer *t, const gw_transfer *awaited)
{
    gw_handle *tensor = gw_handle_at(t, awaited->tensor);
    if (!tensor || (gw_handle_async(tensor) && awaited->barriers != t->barriers))
        return;
    tensor->wanted_step =
        GW_MAX(tensor->wanted_step, gw_handle_async(tensor) ? awaited->clock : awaited->step + 1);
    gw_list_add(&t->wanted, &tensor->wanted);
}

void gw_align_reset_clocks(gw_trainer *t)
{
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && gw_handle_async(tensor))
            tensor->clock = tensor->wanted_step = 0;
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

static const gw_handle *blocked_joining(gw_trainer *t)
{
    GW_LIST_EACH (tensor, &t->joining, gw_handle, joining) {
        /* A barrier or close waits for everything. */
        if (waits_for_others(tensor) && (!gw_list_empty(&t->held) || gw_handle_awaited(tensor) ||
                                         (tensor->group && gw_group_awaited(tensor->group))))
            return tensor;
    }
    return NULL;
}

/* The first step for which it has made no push. A staged one may have closed without its word. */
static uint64_t first_unpushed(const gw_handle *tensor)
{
    if (gw_handle_async(tensor))
        return tensor->clock;
    return tensor->staged ? GW_MAX(tensor->next + 1, tensor->reached) : tensor->next;
}

static bool would_skip_again(gw_trainer *t)
{
    GW_LIST_EACH (tensor, &t->wanted, gw_handle, wanted)
        if (tensor->skipped_in == t->skip_round && tensor->wanted_step > first_unpushed(tensor))
            return true;
    return false;
}

/* Up to twice the patience. Two that wait for each other and skip at once only change places. */
static gw_time next_wait(const gw_trainer *t, gw_time patience)
{
    return patience + gw_mix(t->skip_round << 32 | t->session.rank) % patience;
}

/*
 * Patience doubles for each push that exhausts it, so that it comes to exceed a slow step. It is
 * waited out again before a tensor is skipped twice: the others have moved on because of the first
 * skip, and the blocked push is likely about to end. One too many would put it out of step the
 * other way.
 */
static bool must_skip(gw_trainer *t)
{
    const gw_handle *blocked = gw_list_empty(&t->wanted) ? NULL : blocked_joining(t);
    gw_time now = gw_trainer_now(t), patience = GW_MAX(t->skip_patience, GW_TICK);
    gw_time longest = gw_trainer_settings(t)->step_timeout / 8;
    if (!blocked)
        return false;
    if (t->blocked_op != gw_running(blocked)->id) {
        t->blocked_op = gw_running(blocked)->id;
        t->skip_round++;
        t->first_wait = blocked->pushed || t->overtaken;
        t->skip_at = now + (gw_align_steady(blocked) ? longest
                            : t->first_wait          ? next_wait(t, patience)
                                                     : 0);
    } else if (would_skip_again(t)) {
        t->skip_round++;
        t->skip_at = now + next_wait(t, patience);
    }
    if (now < t->skip_at)
        return false;
    if (t->first_wait)
        t->skip_patience = GW_MIN(2 * patience, longest);
    t->first_wait = false;
    return true;
}

/* A lane that is down is told when it reopens, since its engine then asks again. */
static void skip_to_next(gw_handle *tensor)
{
    for (const gw_part *part = tensor->parts; part < tensor->parts + tensor->part_count; part++)
        if (part->lane->open)
            gw_conn_send(part->lane->conn, &(gw_msg){.type = GW_MSG_SKIP,
                                                     .transfer = {.tensor = tensor->id,
                                                                  .step = first_unpushed(tensor),
                                                                  .clock = tensor->clock}});
}

static void skip(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    GW_ASSERT(tensor->wanted_step > first_unpushed(tensor)); /* so no gradient is lost */
    tensor->skipped_in = t->skip_round;
    t->eased_at = 0;
    if (gw_handle_async(tensor))
        tensor->clock = tensor->wanted_step;
    else if (tensor->staged)
        tensor->reached = tensor->wanted_step;
    else
        gw_jump_to(tensor, tensor->wanted_step);
    tensor->entered = false;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        gw_handle *each = gw_handle_at(t, id);
        if (each) /* a push that is under way is the first since */
            each->pushes_since_skip = gw_linked(&each->joining);
    }
}

void gw_align_review(gw_trainer *t)
{
    bool blocked = must_skip(t);
    GW_LIST_EACH (tensor, &t->wanted, gw_handle, wanted) {
        bool unpushed = tensor->wanted_step > first_unpushed(tensor);
        if ((tensor->pushes_queued && tensor->stage != GW_WAITING) || (unpushed && !blocked))
            continue;
        if (unpushed)
            skip(tensor);
        if (tensor->wanted_step > (gw_handle_async(tensor) ? 0 : tensor->pushed))
            skip_to_next(tensor);
        gw_list_remove(&tensor->wanted);
    }
}
