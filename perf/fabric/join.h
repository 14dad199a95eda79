/* How a client of a two-sided benchmark joins the server's job. */
#ifndef GW_PERF_FABRIC_JOIN_H
#define GW_PERF_FABRIC_JOIN_H

#include "perf/fabric/options.h"

/* Points `job` at the server and connects, with any free rank unless `job` names one. */
gw_status gw_fabric_join(const gw_fabric_options *options, gw_settings *job, gw_client **client,
                         gw_error *err);

#endif
