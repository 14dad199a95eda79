/* How a member's data travels, as it tells the coordinator in TRANSPORT and DEVICES. */
#ifndef GW_COMMON_PROTO_DATA_PATH_H
#define GW_COMMON_PROTO_DATA_PATH_H

#include "common/base/codec.h"
#include "common/base/text.h"

enum { GW_MAX_PATH_NAMES = 3 };

/* Any text may be NULL or empty. */
typedef struct gw_data_path {
    const char *device;                   /* "cuda:0"; none for a member's transports */
    const char *names[GW_MAX_PATH_NAMES]; /* of the transports or device paths in use, best first */
    const char *reason;                   /* why no better one is used, or else the NICs' names */
} gw_data_path;

/* The coordinator stores this encoding, so a change to it needs new fields in the stored state. */
void gw_code_data_path(gw_codec *codec, gw_data_path *path);

/* The names, for people: "shm and tcp". */
gw_words gw_data_path_text(const gw_data_path *path);

#endif
