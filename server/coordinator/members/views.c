#include "server/coordinator/members/views.h"

#include "server/coordinator/members/outcome.h"

void gw_send_view_to(gw_members *members, gw_member *first, uint32_t count)
{
    gw_buf bytes = {0};
    gw_view_write(&members->job->view, &bytes);
    if (bytes.failed)
        gw_fail_job_for_memory(members);
    for (uint32_t i = 0; i < count; i++)
        gw_member_tell(first + i, &(gw_msg){.type = GW_MSG_VIEW, .view = gw_buf_bytes(&bytes)});
    gw_buf_free(&bytes);
}

void gw_publish_view(gw_members *members)
{
    gw_job *job = members->job;
    if (!job->placed || job->phase == GW_ENDED)
        return;
    for (uint32_t rank = 0; rank < members->trainer_count; rank++) {
        const gw_member *m = &members->trainers[rank];
        gw_view_trainer *seen = &job->view.trainers[rank];
        *seen = (gw_view_trainer){m->incarnation, (uint8_t)m->presence, m->initial, m->listed};
        /* To the engines a survivor is dead, and is back as a new process after the halt. */
        if (m->survivor && job->phase == GW_HALTED)
            seen->incarnation++;
        else if (m->survivor)
            seen->presence = GW_DEAD;
    }
    job->view.number++;
    gw_send_view_to(members, members->servers, members->server_count);
}
