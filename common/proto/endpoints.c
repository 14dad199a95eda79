#include "common/proto/endpoints.h"

#include <stdio.h>

void gw_trail_learn(gw_trail *trail, const gw_join *standbys)
{
    const char *rest = standbys->settings;
    snprintf(trail->coordinator, sizeof trail->coordinator, "%s", standbys->address);
    memcpy(trail->lead, trail->tried, sizeof trail->lead);
    for (trail->count = trail->turn = 0; *rest && trail->count < GW_MAX_STANDBYS;) {
        int length = (int)strcspn(rest, " ");
        snprintf(trail->standbys[trail->count++], GW_ADDRESS_BYTES, "%.*s", length, rest);
        rest += length + (rest[length] == ' ');
    }
}

bool gw_trail_point(gw_trail *trail, const char *address)
{
    snprintf(trail->lead, sizeof trail->lead, "%s", address);
    return *address && !trail->led;
}

static const char *take_turn(gw_trail *trail, const char *given)
{
    bool moved = *trail->coordinator && strcmp(trail->coordinator, given) != 0;
    uint32_t turn = trail->turn++ % (trail->count + 1 + moved);
    return turn < trail->count    ? trail->standbys[turn]
           : turn == trail->count ? given
                                  : trail->coordinator;
}

gw_address gw_trail_next(gw_trail *trail, const char *given)
{
    const char *text = *trail->lead ? trail->lead : take_turn(trail, given);
    gw_address address = {"", 0};
    gw_error ignored;
    trail->led = *trail->lead;
    if (!trail->led && strcmp(text, trail->tried) == 0)
        text = take_turn(trail, given);
    if (gw_address_parse(text, &address, &ignored))
        gw_address_parse(text = given, &address, &ignored);
    snprintf(trail->tried, sizeof trail->tried, "%s", text);
    *trail->lead = '\0';
    return address;
}
