/*
 * Which address to dial next, in a job whose coordinator can move to another server. It does no
 * I/O.
 */
#ifndef GW_COMMON_PROTO_DISCOVERY_H
#define GW_COMMON_PROTO_DISCOVERY_H

#include "common/os/net.h"
#include "common/proto/wire.h"

enum { GW_MAX_STANDBYS = 8 };

/* A zeroed one knows no standbys, and always gives the address from the settings. */
typedef struct gw_discovery {
    char coordinator[GW_ADDRESS_BYTES]; /* the last coordinator's address, or a hint of it */
    char standbys[GW_MAX_STANDBYS][GW_ADDRESS_BYTES];
    uint32_t count, cursor;
    char hint[GW_ADDRESS_BYTES]; /* an address to try before the rotation, or empty */
    char tried[GW_ADDRESS_BYTES];
    bool followed_hint; /* `tried` came from `hint` */
} gw_discovery;

/*
 * Stores the addresses of a STANDBYS message. Its sender is the current coordinator, so the address
 * last tried becomes the hint.
 */
void gw_discovery_update(gw_discovery *discovery, const gw_join *standbys);

/*
 * Makes `address` the next to try, and returns whether to try it without delay. That is false if
 * the last address was a hint too, since hints could point at each other.
 */
bool gw_discovery_hint(gw_discovery *discovery, const char *address);

/*
 * The address to dial: the hint if there is one, and otherwise the next in a rotation of the
 * standbys, `given` and the last coordinator.
 */
gw_address gw_discovery_next(gw_discovery *discovery, const char *given);

#endif
