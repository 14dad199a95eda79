#include "server/coordinator/members/sites.h"

bool gw_site_is_listed(const gw_members *members, gw_site_id site)
{
    return site.rank < members->trainer_count && members->trainers[site.rank].listed == site.serial;
}

gw_status gw_site_check(const gw_members *members, gw_site_id site, const gw_join *join,
                        const gw_member *known, gw_error *err)
{
    if (!site.serial)
        return GW_OK;
    if (!join || join->role != GW_ROLE_TRAINER || join->rank != site.rank ||
        (known && known->index != site.rank))
        return gw_fail(
            err, GW_ERR_REFUSED, "the token %s is good only for the trainer of rank %u; %s",
            gw_site_name(site).text, site.rank,
            join && join->role == GW_ROLE_TRAINER ? "leave rank unset"
                                                  : "servers and operators need the job's token");
    if (!*members->job->settings->server.site_list)
        return gw_fail(err, GW_ERR_REFUSED,
                       "the job takes no site's token; start its coordinator with site_list");
    if (site.rank < members->trainer_count && !gw_site_is_listed(members, site))
        return gw_fail(err, join->job ? GW_ERR_EVICTED : GW_ERR_REFUSED,
                       "the token %s has been withdrawn, or is not in the job's site_list; ask for "
                       "a new one",
                       gw_site_name(site).text);
    return GW_OK;
}
