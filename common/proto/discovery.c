#include "common/proto/discovery.h"

#include <stdio.h>

void gw_discovery_update(gw_discovery *discovery, const gw_join *standbys)
{
    const char *rest = standbys->settings;
    snprintf(discovery->coordinator, sizeof discovery->coordinator, "%s", standbys->address);
    memcpy(discovery->hint, discovery->tried, sizeof discovery->hint);
    if (!*rest) /* the last standby may have been wrongly evicted, and be about to take over */
        return;
    for (discovery->count = discovery->cursor = 0; *rest && discovery->count < GW_MAX_STANDBYS;) {
        int length = (int)strcspn(rest, " ");
        snprintf(discovery->standbys[discovery->count++], GW_ADDRESS_BYTES, "%.*s", length, rest);
        rest += length + (rest[length] == ' ');
    }
}

bool gw_discovery_hint(gw_discovery *discovery, const char *address)
{
    snprintf(discovery->hint, sizeof discovery->hint, "%s", address);
    if (*address && !discovery->count) /* or only `given` would be left, which may die */
        memcpy(discovery->coordinator, discovery->hint, sizeof discovery->coordinator);
    return *address && !discovery->followed_hint;
}

static const char *next_in_rotation(gw_discovery *discovery, const char *given)
{
    bool moved = *discovery->coordinator && strcmp(discovery->coordinator, given) != 0;
    uint32_t cursor = discovery->cursor++ % (discovery->count + 1 + moved);
    return cursor < discovery->count    ? discovery->standbys[cursor]
           : cursor == discovery->count ? given
                                        : discovery->coordinator;
}

gw_address gw_discovery_next(gw_discovery *discovery, const char *given)
{
    const char *text = *discovery->hint ? discovery->hint : next_in_rotation(discovery, given);
    gw_address address = {"", 0};
    gw_error ignored;
    discovery->followed_hint = *discovery->hint;
    if (!discovery->followed_hint && strcmp(text, discovery->tried) == 0)
        text = next_in_rotation(discovery, given);
    if (gw_address_parse(text, &address, &ignored))
        gw_address_parse(text = given, &address, &ignored);
    snprintf(discovery->tried, sizeof discovery->tried, "%s", text);
    *discovery->hint = '\0';
    return address;
}
