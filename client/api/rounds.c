/* The calls with which a site asks about rounds. */
#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/last_round.h"

uint64_t gw_round(const gw_client *client)
{
    return client ? client->trainer.round : 0;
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
    if (client->settings.job.mode != GW_MODE_ROUNDS)
        return gw_refuse(GW_ERR_INVALID, "gw_round_sites is for a job with mode=rounds");
    pthread_mutex_lock(&client->lock);
    status = gw_last_round_get(&client->last_round, round, sites, capacity, count);
    pthread_mutex_unlock(&client->lock);
    return status;
}
