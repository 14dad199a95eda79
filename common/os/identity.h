/* What identifies this process to others, and paths in a form that they can use. */
#ifndef GW_COMMON_OS_IDENTITY_H
#define GW_COMMON_OS_IDENTITY_H

#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"

typedef struct gw_identity {
    char host[68];
    uint32_t pid;
    uint64_t process; /* random, and never 0 */
} gw_identity;

gw_status gw_identity_make(gw_identity *identity, gw_error *err);

/*
 * Makes a path absolute, since other processes have another current directory. Trailing slashes are
 * dropped, and the path need not exist.
 */
gw_status gw_absolute_path(const char *path, char *out, size_t size, gw_error *err);

#endif
