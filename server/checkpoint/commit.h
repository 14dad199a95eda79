/*
 * The coordinator's first and last step of a save. Between them the engines write their parts into
 * a draft, a hidden directory that the commit renames.
 */
#ifndef GW_SERVER_CHECKPOINT_COMMIT_H
#define GW_SERVER_CHECKPOINT_COMMIT_H

#include <limits.h>

#include "server/checkpoint/manifest.h"

/* Makes `directory` if need be, and a new, empty draft in it. */
gw_status gw_ckpt_begin(const char *directory, char draft[PATH_MAX], gw_error *err);

/*
 * Writes the manifest and makes the checkpoint the directory's newest in one atomic step; `path`
 * is where it then lies. Afterwards removes what interrupted saves left, so the caller should hold
 * the directory's lock (lock.h), and the checkpoint's ancestors beyond `keep`; 0 keeps all.
 */
gw_status gw_ckpt_commit(const char *directory, const char *draft, const gw_manifest *manifest,
                         uint64_t keep, char path[PATH_MAX], gw_error *err);

#endif
