/* The job's state as JSON, for `gradwire status` and the metrics. The caller owns each result. */
#ifndef GW_SERVER_COORDINATOR_STATUS_REPORT_H
#define GW_SERVER_COORDINATOR_STATUS_REPORT_H

#include <jansson.h>

#include "server/coordinator/members/callers.h"

typedef struct gw_coordinator gw_coordinator;

/* The counters of one server, from its engines' last reports. */
json_t *gw_describe_engines(const gw_report *reports, uint32_t count);

/* Lists at most `most_tensors` tensors, and counts the rest. */
json_t *gw_describe_job(const gw_coordinator *c, size_t most_tensors);

/* The whole job as text. NULL if memory ran out. */
char *gw_status_json(const gw_coordinator *c);

/* Answers an operator's STATUS. */
void gw_status_send(gw_coordinator *c, gw_caller *caller);

#endif
