/* Where to look for a coordinator that may move. It does no I/O. */
#ifndef GW_COMMON_PROTO_DISCOVERY_H
#define GW_COMMON_PROTO_DISCOVERY_H

#include "common/os/net.h"
#include "common/proto/wire.h"

enum { GW_MAX_STANDBYS = 8 };

/* Starts from zero, and then leads only to the address that the caller was given. */
typedef struct gw_discovery {
    char coordinator[GW_ADDRESS_BYTES]; /* by its own account */
    char standbys[GW_MAX_STANDBYS][GW_ADDRESS_BYTES];
    uint32_t count, cursor;
    char hint[GW_ADDRESS_BYTES]; /* to be tried next */
    char tried[GW_ADDRESS_BYTES];
    bool followed_hint; /* that was a hint */
} gw_discovery;

/* Takes a STANDBYS message. It came from the address last tried, which is so the next hint. */
void gw_discovery_update(gw_discovery *discovery, const gw_join *standbys);

/* Whether the address is worth trying at once. Two in a row are not, or they could form a loop. */
bool gw_discovery_hint(gw_discovery *discovery, const char *address);

/* The hint if there is one, or else the standbys, `given` and the last coordinator in cursor. */
gw_address gw_discovery_next(gw_discovery *discovery, const char *given);

#endif
