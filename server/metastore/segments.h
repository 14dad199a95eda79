/*
 * The coordinator's state in a store: a run of numbered pieces. One write takes one or more, and
 * counts only if its last is there. A write of the whole state makes all before it needless.
 */
#ifndef GW_SERVER_METASTORE_SEGMENTS_H
#define GW_SERVER_METASTORE_SEGMENTS_H

#include "common/base/codec.h"
#include "common/base/status.h"

enum {
    GW_STATE_FORMAT = 2,
    GW_PIECE_RECORDS = 256 << 10, /* bytes; etcd takes 1.5 MiB in a request */
    GW_MAX_PIECE = GW_PIECE_RECORDS + 64
};

/* Makes the piece of `records` that starts at `*done`, and moves that past it. */
void gw_piece_make(gw_bytes records, bool whole, uint64_t number, size_t *done, gw_buf *piece);

/* Start from zero. */
typedef struct gw_assembly {
    uint64_t next; /* above every number so far */
    gw_buf state;  /* in GW_STATE_FORMAT, whichever it was stored in */
    gw_buf write;  /* that lacks its last piece */
    bool open;
    gw_error damage; /* which a later whole state makes good */
} gw_assembly;

/* Takes pieces by rising number. `name` is for messages. */
void gw_assembly_add(gw_assembly *pieces, uint64_t number, const char *name, gw_bytes piece);

/* On success `state` is the caller's, and empty if none was ever stored. Frees the rest. */
gw_status gw_assembly_end(gw_assembly *pieces, gw_error *err);

/* A number is spelt as 16 hexadecimal digits. */
bool gw_piece_number(const char *text, size_t length, uint64_t *number);

#endif
