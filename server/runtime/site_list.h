/*
 * The file that says which token each rank's site may use. After the header, a line is "issued
 * NAME" or "withdrawn NAME". Lines are only ever added, and a rank's new token replaces its old
 * one.
 */
#ifndef GW_SERVER_RUNTIME_SITE_LIST_H
#define GW_SERVER_RUNTIME_SITE_LIST_H

#include <sys/stat.h>

#include "common/config/site.h"

typedef enum { GW_SITE_ISSUED, GW_SITE_WITHDRAWN } gw_site_event;

/*
 * Gives each of the first `ranks` ranks the serial of its token, or 0. A missing file is an error.
 */
gw_status gw_site_list_read(const char *path, uint32_t *serials, uint32_t ranks, gw_error *err);

/* Makes the file if there is none. On return the line is on disk. */
gw_status gw_site_list_add(const char *path, gw_site_event event, gw_site_id site, gw_error *err);

/* Whether the file differs from what `seen`, which starts zeroed, says. Updates `seen`. */
bool gw_site_list_changed(const char *path, struct stat *seen);

#endif
