#include "common/proto/discovery.h"

#include <stdio.h>

void gw_discovery_update(gw_discovery *discovery, const gw_join *standbys)
{
    const char *rest = standbys->settings;
    snprintf(discovery->coordinator, sizeof discovery->coordinator, "%s", standbys->address);
    memcpy(discovery->lead, discovery->tried, sizeof discovery->lead);
    for (discovery->count = discovery->turn = 0; *rest && discovery->count < GW_MAX_STANDBYS;) {
        int length = (int)strcspn(rest, " ");
        snprintf(discovery->standbys[discovery->count++], GW_ADDRESS_BYTES, "%.*s", length, rest);
        rest += length + (rest[length] == ' ');
    }
}

bool gw_discovery_hint(gw_discovery *discovery, const char *address)
{
    snprintf(discovery->lead, sizeof discovery->lead, "%s", address);
    return *address && !discovery->led;
}

static const char *take_turn(gw_discovery *discovery, const char *given)
{
    bool moved = *discovery->coordinator && strcmp(discovery->coordinator, given) != 0;
    uint32_t turn = discovery->turn++ % (discovery->count + 1 + moved);
    return turn < discovery->count    ? discovery->standbys[turn]
           : turn == discovery->count ? given
                                      : discovery->coordinator;
}

gw_address gw_discovery_next(gw_discovery *discovery, const char *given)
{
    const char *text = *discovery->lead ? discovery->lead : take_turn(discovery, given);
    gw_address address = {"", 0};
    gw_error ignored;
    discovery->led = *discovery->lead;
    if (!discovery->led && strcmp(text, discovery->tried) == 0)
        text = take_turn(discovery, given);
    if (gw_address_parse(text, &address, &ignored))
        gw_address_parse(text = given, &address, &ignored);
    snprintf(discovery->tried, sizeof discovery->tried, "%s", text);
    *discovery->lead = '\0';
    return address;
}
