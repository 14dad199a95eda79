/* The record that a job has for each entry of its catalog. */
#ifndef GW_SERVER_COORDINATOR_LOG_ENTRY_RECORD_H
#define GW_SERVER_COORDINATOR_LOG_ENTRY_RECORD_H

#include "common/base/fields.h"

typedef struct gw_coordinator gw_coordinator;

/* An empty record stands for an entry that is gone. */
void gw_code_stored_entry(gw_fields *f, gw_coordinator *c, uint32_t id);

#endif
