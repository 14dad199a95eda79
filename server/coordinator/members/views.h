/* Sends the view, which says who is in the job and which engine has each partition. */
#ifndef GW_SERVER_COORDINATOR_MEMBERS_VIEWS_H
#define GW_SERVER_COORDINATOR_MEMBERS_VIEWS_H

#include "server/coordinator/members/members.h"

/* Sends the view as it stands to `count` members, from `first` on. */
void gw_send_view_to(gw_members *members, gw_member *first, uint32_t count);

/*
 * Makes a new view from the trainers' present state, and sends it to the servers. Trainers need
 * only the first view of each epoch.
 */
void gw_publish_view(gw_members *members);

#endif
