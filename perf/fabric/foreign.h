/* perftest's flags that have no counterpart here, each with the reason that the user is given. */
#ifndef GW_PERF_FABRIC_FOREIGN_H
#define GW_PERF_FABRIC_FOREIGN_H

#include "common/config/command.h"

extern const gw_foreign_flag gw_perftest_flags[];

#endif
