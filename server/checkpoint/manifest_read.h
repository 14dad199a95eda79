/* Reads manifest.json, in any version of the format. */
#ifndef GW_SERVER_CHECKPOINT_MANIFEST_READ_H
#define GW_SERVER_CHECKPOINT_MANIFEST_READ_H

#include "server/checkpoint/manifest.h"

/* These fill a manifest that owns all it points to, or leave it empty. `path` is for messages. */
gw_status gw_manifest_parse(const char *path, const char *text, size_t bytes, gw_manifest *manifest,
                            gw_error *err);
gw_status gw_manifest_read(const char *path, gw_manifest *manifest, gw_error *err);
void gw_manifest_free(gw_manifest *manifest);

/*
 * Reads only `id`, `parent`, `job`, `mid_iteration` and `step`, from the start of the file and
 * without checking its checksum. False unless it starts like a manifest of a known version.
 */
bool gw_manifest_peek(const char *path, gw_manifest *head);

#endif
