/* manifest.json, which says what a checkpoint holds and vouches for its other files. */
#ifndef GW_SERVER_CHECKPOINT_MANIFEST_H
#define GW_SERVER_CHECKPOINT_MANIFEST_H

#include <jansson.h>

#include "server/checkpoint/files.h"

#define GW_MANIFEST_NAME "manifest.json"

/* The version that is written. Version 2 added tables, and 3 a checkpoint's descent. */
enum { GW_MANIFEST_VERSION = 3, GW_MANIFEST_MAX_BYTES = 1 << 30, GW_CHECKSUM_DIGITS = 16 };

/* Every version starts with the signature and its number. */
#define GW_MANIFEST_SIGNATURE "{\n  \"format\": \"gradwire-checkpoint\",\n  \"version\": "

/* Both go on with the checksum of all that follows the checksum's digits. */
#define GW_MANIFEST_AFTER_VERSION ",\n  \"checksum\": \""
#define GW_MANIFEST_PROLOGUE GW_MANIFEST_SIGNATURE "1" GW_MANIFEST_AFTER_VERSION
enum { GW_MANIFEST_SEALED_FROM = sizeof GW_MANIFEST_PROLOGUE - 1 + GW_CHECKSUM_DIGITS };

/* The members that follow the checksum. NULL if memory runs out or a name is not UTF-8. */
json_t *gw_manifest_json(const gw_manifest *manifest);

/* Overwrites the first GW_MANIFEST_SEALED_FROM bytes with the prologue and the checksum. */
void gw_manifest_seal(char *text, size_t bytes, int version);

gw_status gw_manifest_write(const char *path, const gw_manifest *manifest, gw_error *err);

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
