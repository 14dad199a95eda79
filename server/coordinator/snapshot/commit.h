/*
 * Turns a snapshot into a checkpoint: the engines write their parts, and the host commits the
 * manifest that lists them.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_COMMIT_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_COMMIT_H

#include "server/checkpoint/files.h"
#include "server/coordinator/snapshot/saver.h"

/* What tells a checkpoint from the others in its directory. */
uint64_t gw_manifest_digest(const gw_manifest *manifest);

/*
 * Adds an engine's part. Parts are kept in the order of the engines, some of which may have gone.
 */
void gw_commit_add_part(gw_manifest *manifest, gw_ckpt_part part);

/* For GW_SAVE_SNAPSHOTTING: starts the writing once every engine holds its values. */
void gw_commit_review_snapshot(gw_saver *saver);

/* For GW_SAVE_WRITING, once every engine has answered. */
void gw_commit_review_written(gw_saver *saver);

/*
 * Commits once the stored state says so. A successor that did not know to look for this checkpoint
 * would save a second.
 */
void gw_commit_when_stored(gw_saver *saver);

#endif
