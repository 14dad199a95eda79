/*
 * How agents find the leader: it writes its addresses, and any token that it made up, to files in a
 * shared directory that only their owner can read.
 */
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

/* Works out the files' paths from `run`, which is gw_task_identity.run. Touches no file. */
gw_status gw_rendezvous_init(gw_rendezvous *place, const char *directory, const char *run,
                             gw_error *err);

/*
 * Writes the files, and removes those that killed jobs left. `addresses` has spaces between them,
 * and `token` may be NULL.
 */
gw_status gw_rendezvous_publish(gw_rendezvous *place, const char *addresses, const char *token,
                                gw_error *err);
void gw_rendezvous_withdraw(gw_rendezvous *place);

/*
 * Reads the files. `token` may be NULL, and is left empty if none was written. The files may be
 * stale, so only a handshake shows them to be right.
 */
gw_status gw_rendezvous_read(const gw_rendezvous *place, char addresses[GW_SETTING_TEXT],
                             char token[GW_SETTING_TEXT], gw_error *err);

#endif
