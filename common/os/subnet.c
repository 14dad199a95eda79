#include "common/os/subnet.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct subnet {
    int family;
    uint8_t bytes[sizeof(struct in6_addr)];
    unsigned long bits;
} subnet;

/* Reads one entry, and moves `*list` past it and its comma. */
static bool next_subnet(const char **list, subnet *net)
{
    char word[INET6_ADDRSTRLEN + 4], *prefix = word, *end;
    size_t length = strcspn(*list, ",");
    snprintf(word, sizeof word, "%.*s", (int)length, *list);
    *list += length + ((*list)[length] == ',');
    strsep(&prefix, "/");
    net->family = strchr(word, ':') ? AF_INET6 : AF_INET;
    unsigned long all = net->family == AF_INET ? 32 : 128;
    net->bits = prefix ? strtoul(prefix, &end, 10) : all;
    return length < sizeof word && inet_pton(net->family, word, net->bytes) == 1 &&
           net->bits <= all && (!prefix || (end > prefix && !*end));
}

static bool holds(const subnet *net, const subnet *address)
{
    for (unsigned long bit = 0; bit < net->bits; bit++)
        if ((net->bytes[bit / 8] ^ address->bytes[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return net->family == address->family;
}

bool gw_subnets_valid(const char *list)
{
    subnet net;
    while (*list)
        if (!next_subnet(&list, &net))
            return false;
    return true;
}

bool gw_subnets_hold(const char *list, const gw_endpoint *endpoint)
{
    gw_address text = gw_endpoint_address(endpoint);
    const char *host = text.host;
    subnet net, address = {0};
    bool found = !*list, known = next_subnet(&host, &address);
    while (!found && known && *list && next_subnet(&list, &net))
        found = holds(&net, &address);
    return found;
}
