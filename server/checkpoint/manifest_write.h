/* Writes manifest.json, always in the newest version of the format. */
#ifndef GW_SERVER_CHECKPOINT_MANIFEST_WRITE_H
#define GW_SERVER_CHECKPOINT_MANIFEST_WRITE_H

#include <jansson.h>

#include "server/checkpoint/manifest.h"

/*
 * Returns the members that follow the checksum, or NULL if memory runs out or a name is not UTF-8.
 */
json_t *gw_manifest_json(const gw_manifest *manifest);

/* Overwrites the first GW_MANIFEST_HASHED_FROM bytes with the prologue and the checksum. */
void gw_manifest_set_checksum(char *text, size_t bytes, int version);

gw_status gw_manifest_write(const char *path, const gw_manifest *manifest, gw_error *err);

#endif
