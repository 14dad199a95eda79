/* Lists of networks, such as "10.1.0.0/16,fd00::/64". An address alone stands for itself. */
#ifndef GW_COMMON_OS_SUBNET_H
#define GW_COMMON_OS_SUBNET_H

#include "common/os/net.h"

bool gw_subnets_valid(const char *list);

/* Whether the endpoint is in one of the networks. An empty list matches every address. */
bool gw_subnets_hold(const char *list, const gw_endpoint *endpoint);

#endif
