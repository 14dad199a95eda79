/*
 * Fault injection, compiled in only with -DGW_FAULTS=ON. The variable GW_FAULTS holds settings
 * such as "lane_reset=0.01 seed=7"; faults.c lists them.
 */
#ifndef GW_COMMON_CONFIG_FAULTS_H
#define GW_COMMON_CONFIG_FAULTS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/clock.h"
#include "common/os/log.h"

typedef struct gw_faults {
    uint64_t seed;
    double lane_reset, lane_blackhole, control_reset, qp_error, partial_post;
    uint64_t die_after_chunks, stop_after_chunks;
    gw_time engine_delay, read_delay, checkpoint_delay;
    uint64_t device_fatal_after;
    gw_time grace_period;
} gw_faults;

#if GW_FAULTS
const gw_faults *gw_faults_get(void);

/* True with the given probability. Logs each hit, so that tests can count them. */
bool gw_fault_draw(double probability, const char *name);

/* Counts one event, and says whether it is number `nth`. */
bool gw_fault_count(uint64_t nth, _Atomic uint64_t *counter, const char *name);

#define GW_FAULT(name) gw_fault_draw(gw_faults_get()->name, #name)
#define GW_FAULT_DELAY(name) gw_sleep(gw_faults_get()->name)
#define GW_FAULT_NTH(name)                                                                         \
    __extension__({                                                                                \
        static _Atomic uint64_t counter;                                                           \
        gw_fault_count(gw_faults_get()->name, &counter, #name);                                    \
    })
#else
#define GW_FAULT(name) false
#define GW_FAULT_DELAY(name) (void)0
#define GW_FAULT_NTH(name) false
#endif

#endif
