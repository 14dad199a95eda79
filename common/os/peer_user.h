/* Who is at the other end of a tcp connection within this host. */
#ifndef GW_COMMON_OS_PEER_USER_H
#define GW_COMMON_OS_PEER_USER_H

#include "common/base/status.h"

/*
 * GW_ERR_REFUSED unless the kernel says that the other end of `fd` belongs to this process's user,
 * or GW_ERR_TRANSPORT if that end is closed or not yet accepted. The message calls it `peer`.
 */
gw_status gw_check_peer_user(int fd, const char *peer, gw_error *err);

#endif
