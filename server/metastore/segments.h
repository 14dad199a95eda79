/*
 * A backend holds the coordinator's state as a run of numbered segments. One write takes one or
 * more, and counts only if its last is there. A write of the whole state replaces all before it.
 */
#ifndef GW_SERVER_METASTORE_SEGMENTS_H
#define GW_SERVER_METASTORE_SEGMENTS_H

#include "common/base/codec.h"
#include "common/base/status.h"

enum {
    GW_STATE_FORMAT = 2,
    GW_SEGMENT_RECORDS = 256 << 10, /* bytes; etcd takes 1.5 MiB in a request */
    GW_MAX_SEGMENT = GW_SEGMENT_RECORDS + 64
};

/* Makes the segment of `records` that starts at `*done`, and moves that past it. */
void gw_segment_make(gw_bytes records, bool whole, uint64_t number, size_t *done, gw_buf *segment);

/* Puts the state together from its segments. Start with it zeroed. */
typedef struct gw_segment_reader {
    uint64_t next; /* above every number so far */
    gw_buf state;  /* in GW_STATE_FORMAT, whichever it was stored in */
    gw_buf write;  /* the records of a write that still lacks its last segment */
    bool open;
    gw_error damage; /* which a later whole state makes good */
} gw_segment_reader;

/* Takes segments by rising number. `name` is for messages. */
void gw_segment_reader_add(gw_segment_reader *reader, uint64_t number, const char *name,
                           gw_bytes segment);

/* On success `state` is the caller's, and empty if none was ever stored. Frees the rest. */
gw_status gw_segment_reader_end(gw_segment_reader *reader, gw_error *err);

/* Parses the number in a segment's name, which is 16 hexadecimal digits. */
bool gw_segment_number(const char *text, size_t length, uint64_t *number);

#endif
