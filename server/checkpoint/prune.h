/* Removes drafts, and the ancestors of a checkpoint. Files that gradwire did not write stay. */
#ifndef GW_SERVER_CHECKPOINT_PRUNE_H
#define GW_SERVER_CHECKPOINT_PRUNE_H

#include "common/os/log.h"

/* Removes the draft of a save that will not be committed. */
void gw_ckpt_discard(const char *draft);

/* Removes all drafts and, unless `keep` is 0, the newest checkpoint's ancestors beyond `keep`. */
void gw_ckpt_prune(const char *directory, uint64_t keep);

/* Sets the format of the warnings about what cannot be removed. No removal may be running. */
void gw_ckpt_log_as(gw_log_format format);

#endif
