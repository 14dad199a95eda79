/*
 * The format of the stored state: the job's origin, and then records, each of which replaces an
 * earlier one of its kind and index. A record is its kind, its index, its length and its fields.
 */
#ifndef GW_SERVER_COORDINATOR_LOG_STORED_H
#define GW_SERVER_COORDINATOR_LOG_STORED_H

#include "common/proto/conn.h"

typedef struct gw_coordinator gw_coordinator;

/* Of the job's single records, as they were last written. */
typedef struct gw_record_digests {
    uint64_t job, view, saver;
} gw_record_digests;

/* Appends the whole state. */
void gw_state_write(gw_coordinator *c, gw_buf *out);

/*
 * Appends what has changed since the last call, or with `whole` everything, and notes it as
 * written.
 */
void gw_state_write_changes(gw_coordinator *c, gw_record_digests *digests, bool whole, gw_buf *out);

/*
 * Reads which job a state is of, and replaces the settings that hold wherever its coordinator is.
 */
gw_status gw_state_origin(gw_bytes state, gw_settings *settings, uint64_t *job, gw_error *err);

/* Fills a new coordinator from a stored state. */
gw_status gw_state_read(gw_coordinator *c, gw_bytes state, gw_error *err);

#endif
