/* A job's status in Prometheus's text format. */
#ifndef GW_TOOLS_METRICS_EXPOSITION_H
#define GW_TOOLS_METRICS_EXPOSITION_H

#include <jansson.h>

#include "common/base/codec.h"

/* Appends a sample for each known key that the job's status has. */
void gw_expose(const json_t *status, gw_buf *out);

#endif
