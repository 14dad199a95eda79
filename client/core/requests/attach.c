#include "client/core/requests/attach.h"

#include <stdlib.h>

#include "client/core/requests/site.h"
#include "client/core/steps/iterations.h"

#define SETTLE_TIMEOUT GW_SECOND

/* The checkpoint that waits for attached state. */
struct gw_attach_state {
    uint64_t id; /* 0 if there is none */
    uint64_t step;
    gw_time since; /* 0 once the state for that step has been sent */
};

gw_attach_state *gw_attach_new(void)
{
    return calloc(1, sizeof(gw_attach_state));
}

/* The step of the tensor that stepped last. Under mode=rounds, a round. */
static uint64_t position(const gw_trainer *t)
{
    if (gw_trainer_settings(t)->job.mode == GW_MODE_ROUNDS)
        return gw_site_rounds_uploaded(t);
    const gw_handle *last = gw_iteration_last_stepped(t);
    return last ? gw_handle_projected_step(last) : 0;
}

static uint64_t position_of_snapshot(const gw_trainer *t)
{
    const gw_handle *last = gw_iteration_last_stepped(t);
    return last ? last->snapshot_step : t->attach->step;
}

void gw_attach_send(gw_trainer *t, const gw_op *op)
{
    const gw_handle *last = gw_iteration_last_stepped(t);
    gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_ATTACH,
                                 .save = {.id = last ? last->id + 1 : 0,
                                          .step = position(t),
                                          .list = {op->in.data, (uint32_t)op->number}}});
    if (position(t) == position_of_snapshot(t))
        t->attach->since = 0;
}

void gw_attach_settle(gw_trainer *t, const gw_save *settle)
{
    t->attach->id = settle->id;
    t->attach->step = settle->step;
    t->attach->since = gw_trainer_now(t);
    for (gw_codec list = gw_reader(settle->list); gw_codec_more(&list);) {
        gw_tensor_step saved;
        GW_CODE(&list, saved);
        if (gw_handle_at(t, saved.tensor))
            gw_handle_at(t, saved.tensor)->snapshot_step = saved.step;
    }
}

/*
 * Whether the trainer stages the next step, or is blocked on a scratch tensor. It may wait there
 * for a rank that has died or is itself waiting for this checkpoint, and attaches nothing more
 * meanwhile.
 */
static bool waits_beyond_snapshot(const gw_trainer *t)
{
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && gw_handle_iterates(tensor) && tensor->state == GW_STAGING &&
            tensor->next >= tensor->snapshot_step)
            return true;
        if (tensor && gw_spec_is_scratch(&tensor->spec) && gw_handle_awaited(tensor))
            return true;
    }
    return false;
}

void gw_attach_progress(gw_trainer *t)
{
    gw_time now = gw_trainer_now(t);
    if (!t->attach->id)
        return;
    if (t->unfinished && t->attach->since)
        t->attach->since = now;
    if (position(t) <= position_of_snapshot(t) && !t->fence && t->attach->since &&
        now - t->attach->since < SETTLE_TIMEOUT && !waits_beyond_snapshot(t))
        return;
    gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_SETTLED, .save.id = t->attach->id});
    t->attach->id = 0;
}
