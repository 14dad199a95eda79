/* The grace period: the time that trainers have to save, after a signal or a peer's death. */
#ifndef GW_COMMON_CONFIG_GRACE_H
#define GW_COMMON_CONFIG_GRACE_H

#include "common/config/faults.h"

static inline gw_time gw_grace_period(void)
{
#if GW_FAULTS
    if (gw_faults_get()->grace_period)
        return gw_faults_get()->grace_period;
#endif
    return 30 * GW_SECOND; /* as under torchrun */
}

#endif
