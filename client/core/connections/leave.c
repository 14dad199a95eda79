#include "client/core/connections/leave.h"

#include "client/core/connections/lane.h"

void gw_trainer_leave(gw_trainer *t, gw_status status, const char *text)
{
    if (t->leaving)
        return;
    t->leaving = true;
    t->interrupted = t->interrupted ? gw_trainer_now(t) : 0;
    gw_lanes_close(t);
    gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_LEAVE, .outcome = {t->steps, status, text}});
}

void gw_trainer_give_up(gw_trainer *t, const gw_error *why)
{
    if (!t->leaving)
        t->own_failure = *why;
    gw_trainer_leave(t, why->status, why->text);
}
