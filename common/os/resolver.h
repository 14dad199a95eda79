/*
 * Looks names up on threads of their own, so that a slow name service holds up no loop, and
 * remembers each name's last answer. One thread makes every call, and none of them blocks.
 */
#ifndef GW_COMMON_OS_RESOLVER_H
#define GW_COMMON_OS_RESOLVER_H

#include "common/base/list.h"
#include "common/os/net.h"

typedef struct gw_resolver {
    gw_link names;
} gw_resolver;

typedef struct gw_answer {
    gw_endpoint endpoints[8]; /* from the last lookup that succeeded */
    size_t count;
    bool awaited; /* a lookup is under way */
} gw_answer;

void gw_resolver_init(gw_resolver *resolver);

/* Lookups that are under way end by themselves. */
void gw_resolver_close(gw_resolver *resolver);

/* Starts a lookup, unless the host is a number or is being looked up already. */
gw_status gw_resolver_ask(gw_resolver *resolver, const gw_address *address, gw_error *err);

/* The endpoints that are known so far. If there is none, `why` gives the reason. */
void gw_resolver_answer(gw_resolver *resolver, const gw_address *address, gw_answer *answer,
                        gw_error *why);

#endif
