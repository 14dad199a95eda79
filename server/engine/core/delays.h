/* Adds up how long others wait for each rank, from which the coordinator names stragglers. */
#ifndef GW_SERVER_ENGINE_CORE_DELAYS_H
#define GW_SERVER_ENGINE_CORE_DELAYS_H

#include "server/engine/core/types.h"

/* Charges the rank for the time from `since` to now. Overlapping waits count once. */
void gw_delays_charge(gw_engine *engine, uint32_t rank, gw_time since);

/* Appends each rank's delay since the last report, as a uint32_t of microseconds. */
void gw_delays_list(gw_engine *engine, gw_buf *out);

#endif
