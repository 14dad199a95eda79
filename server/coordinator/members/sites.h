/* What a process that connects with a site's token may do. */
#ifndef GW_SERVER_COORDINATOR_MEMBERS_SITES_H
#define GW_SERVER_COORDINATOR_MEMBERS_SITES_H

#include "server/coordinator/members/members.h"

/* Whether site_list has this as the present token of its rank. */
bool gw_site_is_listed(const gw_members *members, gw_site_id site);

/*
 * Checks that the token allows this `join`. `known` is the member, if the process is one already.
 * An operator has no `join`. The job's own token allows everything.
 */
gw_status gw_site_check(const gw_members *members, gw_site_id site, const gw_join *join,
                        const gw_member *known, gw_error *err);

#endif
