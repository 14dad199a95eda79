/* `gradwire perf recovery`, which times how long the death of a member holds up training. */
#ifndef GW_PERF_RECOVERY_RECOVERY_H
#define GW_PERF_RECOVERY_RECOVERY_H

#include "common/config/command.h"

extern const gw_command gw_cmd_perf_recovery;

#endif
