/*
 * A job that has failed keeps its servers for a grace period, so that the trainers can save.
 *
 * Trainers that a launcher has signalled may go on training, and so finish their step. Otherwise,
 * or once one of them is lost, the job halts: no step closes any more, and the survivors hear the
 * first cause but can still read. A job that cannot halt between two iterations ends instead,
 * unless a signal stopped it there: that may come between the steps of two optimizers.
 * client/core/halt.c is the other side.
 */
#include "server/coordinator/grace.h"

#include "common/config/grace.h"
#include "server/coordinator/catalog.h"
#include "server/coordinator/saving.h"

#define SIGNAL_SPREAD GW_SECOND /* between a scheduler's signals to the processes of a job */

void gw_coordinator_let_trainers_finish(gw_coordinator *c, bool allowed)
{
    c->grace.may_finish = allowed;
}

/* The others have stopped in the middle of that step, and those who wait in it cannot read. */
static bool step_is_abandoned(const gw_coordinator *c)
{
    for (uint32_t i = 0; i < c->view.engine_count; i++)
        if (c->reports[i].stuck_for >= GW_MIN(2 * c->settings->dead_after, gw_grace_period() / 3))
            return true;
    return false;
}

/* When a server has been signalled, the launcher's own signal may be on its way. */
static bool may_train_on(const gw_coordinator *c)
{
    bool expects_signal =
        c->launched && c->saver.signalled && gw_now(c) - c->grace.since < SIGNAL_SPREAD;
    return !c->view.paused && (c->grace.may_finish || expects_signal);
}

static bool is_halting(const gw_coordinator *c)
{
    GW_LIST_EACH (request, &c->saver.requests, const gw_save_request, link)
        if (request->reason == GW_SAVE_HALT)
            return true;
    return false;
}

void gw_job_halt(gw_coordinator *c, bool consistent)
{
    const gw_error *failure = &c->outcome.failure;
    if (c->grace.torn || gw_contents_torn(c) || (!consistent && !c->saver.signalled)) {
        gw_job_end(c);
        return;
    }
    c->phase = GW_HALTED;
    c->grace.since = gw_now(c);
    c->view.paused = c->outcome.halted = true;
    gw_log(c->config.log, GW_LOG_ERROR, "%s", failure->text);
    gw_log(c->config.log, GW_LOG_INFO,
           "the servers stay for up to %gs, while the remaining trainers read their state",
           gw_seconds(gw_grace_period()));
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        m->survivor = m->presence == GW_LIVE;
        m->in_barrier = false;
        gw_arrays_release(m);
    }
    gw_publish_view(c);
    gw_msg halt = {
        .type = GW_MSG_HALT,
        .halt = {c->view.number, c->saver.signalled, !consistent, failure->status, failure->text}};
    for (gw_member *m = c->trainers; m < c->servers; m++)
        gw_member_tell(m, &halt);
}

static void review_training(gw_coordinator *c)
{
    c->outcome.trains_on = c->progressed > c->grace.since + 2 * SIGNAL_SPREAD;
    if (may_train_on(c) && (gw_in_rounds(c) || !step_is_abandoned(c)))
        return;
    c->saver.hurried |= may_train_on(c);
    if (gw_in_rounds(c))
        gw_job_end(c);
    else if (!is_halting(c))
        gw_saver_ask(c, (gw_save_request){.reason = GW_SAVE_HALT}, "(none)");
}

void gw_grace_review(gw_coordinator *c)
{
    /* For a checkpoint, the engines close such a step without what the dead had yet to send. */
    c->grace.torn |= gw_job_is_ending(c) && c->view.paused && c->saver.phase == GW_SAVE_WRITING &&
                     gw_contents_torn(c);
    if (!c->outcome.failure.status || c->phase == GW_ENDED)
        return;
    if (!gw_count_trainers(c, GW_LIVE) || gw_now(c) - c->grace.since > gw_grace_period())
        gw_job_end(c);
    else if (c->phase != GW_HALTED)
        review_training(c);
}
