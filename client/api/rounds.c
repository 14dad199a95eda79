/* The calls under mode=rounds: what they refuse, and what a site can ask. */
#include "client/runtime/client.h"

#include "common/proto/rounds.h"

gw_status gw_check_round_move(const gw_tensor *tensor, const char *call, gw_op_kind kind,
                              bool has_values)
{
    const gw_spec *spec = &tensor->handle.spec;
    if (spec->options.mode != GW_MODE_ROUNDS)
        return GW_OK;
    if (kind == GW_OP_STAGE || kind == GW_OP_APPLY || kind == GW_OP_DISCARD)
        return gw_refuse(GW_ERR_INVALID, "%s on '%s' cannot go with mode=rounds; use gw_push()",
                         call, spec->name);
    if ((kind == GW_OP_PUSH || kind == GW_OP_EXCHANGE) && !has_values)
        return gw_refuse(GW_ERR_INVALID,
                         "%s on '%s' needs the site's values under mode=rounds, not NULL", call,
                         spec->name);
    return GW_OK;
}

void gw_note_round(gw_trainer *trainer, uint64_t round, gw_bytes counted)
{
    gw_client *client = GW_OWNER(trainer, gw_client, trainer);
    pthread_mutex_lock(&client->lock);
    client->sites_of = round + 1;
    client->sites.size = 0;
    for (gw_codec list = gw_reader(counted); gw_codec_more(&list);) {
        gw_counted site;
        gw_code_counted(&list, &site);
        gw_buf_add(&client->sites, &(gw_round_site){(int)site.rank, site.weight},
                   sizeof(gw_round_site));
    }
    pthread_mutex_unlock(&client->lock);
}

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
