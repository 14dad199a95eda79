/* The client's side of a two-sided benchmark, which is one trainer of the server's job. */
#ifndef GW_PERF_FABRIC_CLIENT_H
#define GW_PERF_FABRIC_CLIENT_H

#include "perf/fabric/options.h"

/* Joins, measures each size, prints the table, and fails if a rate is below its limit. */
gw_status gw_fabric_run_client(const gw_fabric_options *options, const gw_settings *job,
                               gw_error *err);

#endif
