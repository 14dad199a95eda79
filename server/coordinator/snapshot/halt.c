#include "server/coordinator/snapshot/halt.h"

#include "common/config/grace.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/members/views.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/tensors/arrays.h"
#include "server/coordinator/tensors/writes.h"

void gw_job_halt(gw_saver *saver, bool consistent)
{
    gw_job *job = saver->job;
    const gw_error *failure = &job->outcome.failure;
    if (saver->step_was_torn || gw_contents_torn(saver->contents) ||
        (!consistent && !job->stop.signalled)) {
        gw_end_job(saver->members);
        return;
    }
    job->phase = GW_HALTED;
    job->stop.grace_since = gw_now(job);
    job->view.paused = job->outcome.halted = true;
    gw_log(job->log, GW_LOG_ERROR, "%s", failure->text);
    gw_log(job->log, GW_LOG_INFO,
           "the servers stay for up to %gs, while the remaining trainers read their state",
           gw_seconds(gw_grace_period()));
    GW_EACH_TRAINER (m, saver->members) {
        m->survivor = m->presence == GW_LIVE;
        m->in_barrier = false;
        gw_writes_abandon(saver->catalog, m->index);
        gw_arrays_release(saver->catalog, m);
    }
    gw_publish_view(saver->members);
    gw_msg halt = {.type = GW_MSG_HALT,
                   .halt = {job->view.number, job->stop.signalled, !consistent, failure->status,
                            failure->text}};
    GW_EACH_TRAINER (m, saver->members)
        gw_member_tell(m, &halt);
}
