/* Sends a request to the coordinator of a running job, without joining it. The calls block. */
#ifndef GW_COMMON_TRANSPORT_QUERY_H
#define GW_COMMON_TRANSPORT_QUERY_H

#include "common/config/settings.h"
#include "common/proto/wire.h"

/* Waits for as long as the coordinator shows signs of life. The caller frees `*answer`. */
gw_status gw_query(const gw_settings *settings, const gw_msg *request, char **answer,
                   gw_error *err);

typedef struct gw_watcher {
    gw_time interval; /* a few seconds at most */
    bool (*more)(struct gw_watcher *watcher, const char *answer);
} gw_watcher;

/* Puts the request again and again on one connection, until `more` has had enough. */
gw_status gw_query_repeatedly(const gw_settings *settings, const gw_msg *request,
                              gw_watcher *watcher, gw_error *err);

#endif
