/* What a site can ask about rounds. */
#include "client/client.h"

uint64_t gw_round(const gw_client *client)
{
    return client ? client->trainer.round : 0;
}

static gw_status copy_sites(const gw_client *client, uint64_t *round, gw_round_site *sites,
                            size_t capacity, size_t *count)
{
    if (!client->sites_of)
        return gw_refuse(GW_ERR_NO_VALUES, "no round has closed yet; push the model and pull it");
    if (client->sites.failed)
        return gw_refuse(GW_ERR_LIMIT, "out of memory for the list of sites");
    *round = client->sites_of - 1;
    *count = client->sites.size / sizeof *sites;
    if (*count > capacity)
        return gw_refuse(GW_ERR_LIMIT, "%zu sites counted, and there is room for %zu", *count,
                         capacity);
    if (*count)
        memcpy(sites, client->sites.data, client->sites.size);
    return GW_OK;
}

gw_status gw_round_sites(gw_client *client, uint64_t *round, gw_round_site *sites, size_t capacity,
                         size_t *count)
{
    if (!round || !count || (capacity && !sites))
        return gw_refuse(GW_ERR_INVALID,
                         "gw_round_sites needs places for the round, the sites and their number");
    *round = *count = 0;
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    if (client->settings.mode != GW_MODE_ROUNDS)
        return gw_refuse(GW_ERR_INVALID, "gw_round_sites is for a job with mode=rounds");
    pthread_mutex_lock(&client->lock);
    status = copy_sites(client, round, sites, capacity, count);
    pthread_mutex_unlock(&client->lock);
    return status;
}
