/* Values as people type them: in a shell, a YAML file, an env file or a Python keyword. */
#ifndef GW_COMMON_CONFIG_TYPED_H
#define GW_COMMON_CONFIG_TYPED_H

#include <limits.h>

#include "common/config/schema.h"

/*
 * Writes to `out` what `text` means as a value of this type, or refuses it under `name`.
 *
 * White space around any value is dropped, and an empty one is refused. A path's leading ~ becomes
 * the home directory, and a path that starts as a URL, a quoted string or a variable is refused.
 * An address loses its tcp://. Reading the result again leaves it as it is, so it may be passed on
 * in a flag or a variable. No message repeats a GW_TYPE_TEXT, which may be a secret.
 */
gw_status gw_typed_read(gw_setting_type type, const char *name, const char *text, char *out,
                        size_t size, gw_error *err);

/* Reads a checkpoint directory as typed, and makes it absolute for the servers. */
gw_status gw_typed_directory(const char *text, char out[PATH_MAX], gw_error *err);

#endif
