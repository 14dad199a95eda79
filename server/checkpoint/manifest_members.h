/* Decodes the JSON members of a manifest. manifest_read.c has checked its prologue beforehand. */
#ifndef GW_SERVER_CHECKPOINT_MANIFEST_MEMBERS_H
#define GW_SERVER_CHECKPOINT_MANIFEST_MEMBERS_H

#include "server/checkpoint/manifest.h"

/*
 * Adds what the text holds to `manifest`, which the caller frees even after a failure. An error has
 * the cause alone, and is GW_ERR_LIMIT if memory ran out.
 */
gw_status gw_manifest_decode(const char *text, size_t bytes, gw_manifest *manifest, gw_error *err);

/* Reads GW_CHECKSUM_DIGITS lower-case hexadecimal digits. False if any is something else. */
bool gw_manifest_decode_hex(const char *hex, uint64_t *number);

#endif
