/* The private files in a shared directory through which tasks find the first of them. */
#ifndef GW_TOOLS_LAUNCHER_RENDEZVOUS_H
#define GW_TOOLS_LAUNCHER_RENDEZVOUS_H

#include <limits.h>

#include "common/config/settings.h"

typedef struct gw_private_file {
    char path[PATH_MAX];
    int fd; /* locked by the task that wrote it, or -1 */
} gw_private_file;

typedef struct gw_rendezvous {
    char directory[GW_SETTING_TEXT];
    gw_private_file addresses, token;
} gw_rendezvous;

/* Only works out the names. */
gw_status gw_rendezvous_init(gw_rendezvous *place, const char *directory, const char *run,
                             gw_error *err);

/* `addresses` has spaces between them, and `token` may be NULL. Removes what killed jobs left. */
gw_status gw_rendezvous_publish(gw_rendezvous *place, const char *addresses, const char *token,
                                gw_error *err);
void gw_rendezvous_withdraw(gw_rendezvous *place);

/*
 * `token` may be NULL, and is left empty if none was written. What this finds may be stale, so only
 * a handshake shows it to be right.
 */
gw_status gw_rendezvous_read(const gw_rendezvous *place, char addresses[GW_SETTING_TEXT],
                             char token[GW_SETTING_TEXT], gw_error *err);

#endif
