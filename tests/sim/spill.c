#include "tests/sim/spill.h"

#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

static bool perform(gw_buf *file, const gw_spill_job *job)
{
    size_t end = job->offset + job->bytes;
    if (job->kind == GW_SPILL_CLEAR) {
        file->size = 0;
    } else if (job->kind == GW_SPILL_READ) {
        SIM_REQUIRE(end <= file->size, "an engine reads beyond the end of its staging file");
        memcpy(job->data, file->data + job->offset, job->bytes);
        tally.spilled_chunks++;
    } else if (sim_one_in(4 * plan.disk_failure_odds)) {
        tally.failed_spills++;
        return false;
    } else {
        while (file->size < end)
            gw_buf_add(file, "?", 1);
        memcpy(file->data + job->offset, job->data, job->bytes);
    }
    return true;
}

static void run_next(sim_event *event)
{
    static const gw_error succeeded = {.status = GW_OK, .text = ""},
                          full = {.status = GW_ERR_STORAGE, .text = "the disk is full"};
    sim_spill *spill = GW_OWNER(event, sim_spill, next);
    gw_spill_job *job = GW_OWNER(gw_list_pop(&spill->jobs), gw_spill_job, link);
    if (!gw_list_empty(&spill->jobs))
        sim_after(event, sim_below(plan.disk_delay / 8));
    gw_engine_spilled(spill->engine, job, perform(&spill->file, job) ? &succeeded : &full);
}

void sim_spill_submit(sim_spill *spill, sim_process *server, gw_engine *engine, gw_spill_job *job)
{
    if (!spill->engine) {
        *spill = (sim_spill){.engine = engine, .next = {.run = run_next, .process = server}};
        gw_list_init(&spill->jobs);
    }
    SIM_REQUIRE(!gw_linked(&job->link), "an engine reuses a job that has not ended");
    gw_list_add(&spill->jobs, &job->link);
    sim_after(&spill->next, sim_below(plan.disk_delay / 8));
}
