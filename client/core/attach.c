/*
 * A trainer's own state in a checkpoint. The state names the last step before it, by which the
 * coordinator tells whether a cut includes it. A trainer attaches after its step has closed, so
 * the coordinator follows each cut with SETTLE, and waits to hear that no such state is still to
 * come.
 */
#include "client/core/state.h"

#define SETTLE_TIMEOUT GW_SECOND

static const gw_handle *last_stepped(const gw_trainer *t)
{
    return t->iterations.last_tensor ? gw_handle_at(t, t->iterations.last_tensor - 1) : NULL;
}

/* Under mode=rounds a step is a round, and no tensor is named. */
static uint64_t position(const gw_trainer *t)
{
    if (gw_trainer_settings(t)->mode == GW_MODE_ROUNDS)
        return t->site.serial ? t->site.round + 1 : 0;
    return last_stepped(t) ? gw_handle_heading(last_stepped(t)) : 0;
}

static uint64_t position_of_snapshot(const gw_trainer *t)
{
    return last_stepped(t) ? last_stepped(t)->iteration.snapshot_at : t->settle_step;
}

void gw_attach_send(gw_trainer *t, const gw_op *op)
{
    gw_session_send(&t->session,
                    &(gw_msg){.type = GW_MSG_ATTACH,
                              .save = {.id = last_stepped(t) ? t->iterations.last_tensor : 0,
                                       .step = position(t),
                                       .list = {op->in.data, (uint32_t)op->number}}});
    if (position(t) == position_of_snapshot(t))
        t->settle_since = 0;
}

void gw_attach_settle(gw_trainer *t, const gw_save *settle)
{
    t->settle_id = settle->id;
    t->settle_step = settle->step;
    t->settle_since = gw_trainer_now(t);
    for (gw_codec list = gw_reader(settle->list); gw_codec_more(&list);) {
        gw_tensor_step cut;
        GW_CODE(&list, cut);
        if (gw_handle_at(t, cut.tensor))
            gw_handle_at(t, cut.tensor)->iteration.snapshot_at = cut.step;
    }
}

/*
 * Whether it stages the next step, or is blocked on a scratch tensor. It may wait there for a rank
 * that has died or is itself waiting for this checkpoint, and attaches nothing more meanwhile.
 */
static bool waits_beyond_snapshot(const gw_trainer *t)
{
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && gw_handle_iterates(tensor) && tensor->stage == GW_STAGING &&
            tensor->next >= tensor->iteration.snapshot_at)
            return true;
        if (tensor && gw_spec_is_scratch(&tensor->spec) && gw_handle_awaited(tensor))
            return true;
    }
    return false;
}

/* The state is final once the trainer has gone beyond the cut, or waits, or has had its time. */
void gw_attach_review(gw_trainer *t)
{
    gw_time now = gw_trainer_now(t);
    if (!t->settle_id)
        return;
    if (t->unfinished && t->settle_since)
        t->settle_since = now;
    if (position(t) <= position_of_snapshot(t) && !t->fence && t->settle_since &&
        now - t->settle_since < SETTLE_TIMEOUT && !waits_beyond_snapshot(t))
        return;
    gw_session_send(&t->session, &(gw_msg){.type = GW_MSG_SETTLED, .save.id = t->settle_id});
    t->settle_id = 0;
}
