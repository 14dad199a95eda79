#include "client/core/connections/lane.h"

#include "client/core/connections/narrow.h"
#include "client/core/connections/parts.h"

void gw_lane_hang_up(gw_trainer_lane *lane)
{
    gw_conn_close(&lane->conn);
    gw_narrow_free(lane);
    GW_ASSERT(lane->trainer->lanes_open >= lane->open);
    lane->trainer->lanes_open -= lane->open;
    lane->open = lane->paused = false;
    GW_LIST_EACH (part, &lane->parts, gw_part, link)
        part->sending = part->arriving = 0;
}

void gw_lanes_close(gw_trainer *t)
{
    for (gw_trainer_lane *lane = t->lanes; lane && lane < gw_lanes_end(t); lane++) {
        gw_dial_cancel(t->session.context.dialer, &lane->dial);
        gw_lane_hang_up(lane);
    }
}

void gw_lanes_tell(gw_trainer *t, const gw_msg *msg)
{
    for (gw_trainer_lane *lane = t->lanes; lane < gw_lanes_end(t); lane++)
        if (lane->open)
            gw_conn_send(lane->conn, msg);
}
