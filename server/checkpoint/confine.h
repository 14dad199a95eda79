/* Keeps a save that a member or an operator asks for inside checkpoint_root. */
#ifndef GW_SERVER_CHECKPOINT_CONFINE_H
#define GW_SERVER_CHECKPOINT_CONFINE_H

#include <limits.h>

#include "common/base/status.h"

/* Resolves the links and dots in `directory`, and fails unless it then lies in `root`. */
gw_status gw_ckpt_confine(const char *root, const char *directory, char out[PATH_MAX],
                          gw_error *err);

#endif
