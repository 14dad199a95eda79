/* The job's state as JSON, for `gradwire status` and the metrics. The caller owns each result. */
#ifndef GW_SERVER_COORDINATOR_REPORT_H
#define GW_SERVER_COORDINATOR_REPORT_H

#include <jansson.h>

#include "server/coordinator/coordinator.h"

json_t *gw_describe_job(const gw_coordinator *c, size_t most_tensors);

/* The counters of one server, from its engines' last reports. */
json_t *gw_describe_engines(const gw_report *reports, uint32_t count);
/* The whole job as text. NULL if memory ran out. */
char *gw_status_json(const gw_coordinator *c);

#endif
