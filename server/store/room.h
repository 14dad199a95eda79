/* How much memory this server can have, found out before any of it is touched. */
#ifndef GW_SERVER_STORE_ROOM_H
#define GW_SERVER_STORE_ROOM_H

#include <stdint.h>

#include "common/base/status.h"

/*
 * Checks that the process can hold `needed` bytes more than it did at the first call, of which at
 * most `promised` have been touched. `alongside` of the job's servers, this one included, may be on
 * this host and about to grow alike. Thread-safe.
 */
gw_status gw_room_check(uint64_t needed, uint64_t promised, uint32_t alongside, gw_error *err);

#endif
