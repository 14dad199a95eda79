/* What those who have a site's token may do. */
#include "server/coordinator/state.h"

static bool listed(const gw_coordinator *c, gw_site_id site)
{
    return site.rank < c->trainer_count && c->trainers[site.rank].listed == site.serial;
}

gw_status gw_site_check(const gw_coordinator *c, gw_site_id site, const gw_join *join,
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
    if (!*c->settings->site_list)
        return gw_fail(err, GW_ERR_REFUSED,
                       "the job takes no site's token; start its coordinator with site_list");
    if (site.rank < c->trainer_count && !listed(c, site))
        return gw_fail(err, join->job ? GW_ERR_EVICTED : GW_ERR_REFUSED,
                       "the token %s has been withdrawn, or is not in the job's site_list; ask for "
                       "a new one",
                       gw_site_name(site).text);
    return GW_OK;
}

void gw_coordinator_list_sites(gw_coordinator *c, const uint32_t *serials)
{
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        c->trainers[rank].listed = serials[rank];
    for (gw_member *m = c->trainers; m < c->trainers + c->trainer_count; m++) {
        if (!m->site.serial || listed(c, m->site) || m->presence != GW_LIVE || c->phase == GW_ENDED)
            continue;
        gw_error how;
        gw_error_set(&how, GW_ERR_JOB, "had its token %s withdrawn", gw_site_name(m->site).text);
        gw_member_lose(m, how.text);
    }
    gw_publish_view(c);
    gw_job_review(c);
}
