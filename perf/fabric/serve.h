/*
 * The server's side of a two-sided benchmark: a real server, which also hosts the coordinator. Its
 * flags reach each client as an offer, in that rank's attached state, and rank 0's report comes
 * back the same way. So both travel over the job's own authenticated connections.
 */
#ifndef GW_PERF_FABRIC_SERVE_H
#define GW_PERF_FABRIC_SERVE_H

#include "perf/fabric/options.h"

/* Serves until the last client has closed, and prints the clients' report. */
gw_status gw_fabric_serve(const gw_fabric_options *options, const gw_settings *job, gw_error *err);

#endif
