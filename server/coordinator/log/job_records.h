/* The records of which a job has one each. Their `index` is always 0. */
#ifndef GW_SERVER_COORDINATOR_LOG_JOB_RECORDS_H
#define GW_SERVER_COORDINATOR_LOG_JOB_RECORDS_H

#include "common/base/fields.h"
#include "common/proto/view.h"

typedef struct gw_coordinator gw_coordinator;

/* The job's phase and outcome, and the small fields of other modules that change often. */
void gw_code_stored_job(gw_fields *f, gw_coordinator *c, uint32_t index);

/* A server's place in the view, as an inner record. */
void gw_code_view_server(gw_fields *outer, uint8_t number, gw_view_server *server);

/* The record is empty until the job is placed. */
void gw_code_stored_view(gw_fields *f, gw_coordinator *c, uint32_t index);

/* The engines' answers are left out, since a save that they are at work on starts over. */
void gw_code_stored_saver(gw_fields *f, gw_coordinator *c, uint32_t index);

#endif
