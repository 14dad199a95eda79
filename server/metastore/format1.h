/* The coordinator's state as gradwire 0.3 stored it. */
#ifndef GW_SERVER_METASTORE_FORMAT1_H
#define GW_SERVER_METASTORE_FORMAT1_H

#include "common/base/codec.h"

/* Format 1 held structures as they travelled, and this is the protocol that was released. */
enum { GW_FORMAT1_PROTOCOL = 3 };

/* Appends the same records in format 2. False if they are not records of format 1. */
bool gw_format1_convert(gw_bytes records, gw_buf *out);

#endif
