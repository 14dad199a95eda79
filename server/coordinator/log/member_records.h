/* The records that a job has for each member. */
#ifndef GW_SERVER_COORDINATOR_LOG_MEMBER_RECORDS_H
#define GW_SERVER_COORDINATOR_LOG_MEMBER_RECORDS_H

#include "common/base/fields.h"
#include "server/coordinator/members/members.h"

typedef struct gw_coordinator gw_coordinator;

void gw_code_stored_trainer(gw_fields *f, gw_coordinator *c, uint32_t rank);
void gw_code_stored_server(gw_fields *f, gw_coordinator *c, uint32_t index);

/* What a trainer reports as it trains: its attached state, its iterations and its flushes. */
void gw_code_stored_progress(gw_fields *f, gw_coordinator *c, uint32_t rank);

/* Whether that record would hold anything. */
bool gw_member_has_progress(const gw_coordinator *c, const gw_member *m);

/*
 * `index` is the member's place among all, trainers first. This also reads what the next one
 * writes.
 */
void gw_code_stored_all_messages(gw_fields *f, gw_coordinator *c, uint32_t index);

/* Writes only the messages that are being withheld. */
void gw_code_stored_new_messages(gw_fields *f, gw_coordinator *c, uint32_t index);

#endif
