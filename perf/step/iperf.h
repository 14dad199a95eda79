/* iperf3, as a yardstick for this machine's loopback interface. */
#ifndef GW_PERF_STEP_IPERF_H
#define GW_PERF_STEP_IPERF_H

#include "common/base/status.h"

/* Runs a server and a client of its own for one second. */
gw_status gw_iperf_measure(int streams, double *bits_per_second, gw_error *err);

#endif
