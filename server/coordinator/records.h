/*
 * The kinds of record in the stored state. Each function writes or reads the one with that index.
 */
#ifndef GW_SERVER_COORDINATOR_RECORDS_H
#define GW_SERVER_COORDINATOR_RECORDS_H

#include "common/base/fields.h"
#include "server/coordinator/state.h"

typedef void gw_state_coder(gw_fields *f, gw_coordinator *c, uint32_t index);

gw_state_coder gw_code_stored_course, gw_code_stored_view, gw_code_stored_saver;
gw_state_coder gw_code_stored_trainer, gw_code_stored_server, gw_code_stored_attached;
gw_state_coder gw_code_stored_entry;
/* By a member's place among all. The first reads what either has written. */
gw_state_coder gw_code_stored_all_mail, gw_code_stored_new_mail;

#endif
