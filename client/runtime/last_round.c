#include "client/runtime/last_round.h"

#include "client/runtime/errors.h"
#include "common/proto/rounds.h"

void gw_last_round_set(gw_last_round *last, uint64_t round, gw_bytes counted)
{

    last->closed = round + 1;
    last->sites.size = 0;
    for (gw_codec list = gw_reader(counted); gw_codec_more(&list);) {
        gw_counted site;
        gw_code_counted(&list, &site);
        gw_buf_add(&last->sites, &(gw_round_site){(int)site.rank, site.weight},
                   sizeof(gw_round_site));
    }
}

gw_status gw_last_round_get(const gw_last_round *last, uint64_t *round, gw_round_site *sites,
                            size_t capacity, size_t *count)
{
    if (!last->closed)
        return gw_refuse(GW_ERR_NO_VALUES, "no round has closed yet; push the model and pull it");
    if (last->sites.failed)
        return gw_refuse(GW_ERR_LIMIT, "out of memory for the list of sites");
    *round = last->closed - 1;
    *count = last->sites.size / sizeof *sites;
    if (*count > capacity)
        return gw_refuse(GW_ERR_LIMIT, "%zu sites counted, and there is room for %zu", *count,
                         capacity);
    if (*count)
        memcpy(sites, last->sites.data, last->sites.size);
    return GW_OK;
}
