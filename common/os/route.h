/* Asks the kernel how it would route a packet. Nothing is sent. */
#ifndef GW_COMMON_OS_ROUTE_H
#define GW_COMMON_OS_ROUTE_H

#include "common/os/net.h"

/* One address of one interface. */
typedef struct gw_origin {
    gw_endpoint at, mask;
    unsigned interface;
} gw_origin;

/* False if no interface has the address. */
bool gw_origin_find(const gw_endpoint *at, gw_origin *origin);

/* Whether two endpoints are equal but for their ports. */
bool gw_same_host(const gw_endpoint *a, const gw_endpoint *b);

/*
 * Whether `to` is on the origin's subnet, or is routed out through its interface. An address of
 * this host is reached from itself alone.
 */
bool gw_origin_reaches(const gw_origin *origin, const gw_endpoint *to);

#endif
