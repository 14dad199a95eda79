/* HTTP requests to etcd. One thread at a time uses a gw_web, which keeps its connections open. */
#ifndef GW_SERVER_METASTORE_WEB_H
#define GW_SERVER_METASTORE_WEB_H

#include <stdatomic.h>

#include "common/base/codec.h"
#include "common/config/settings.h"

typedef struct gw_web gw_web;

typedef struct gw_post {
    const char *url, *token, *body; /* the token may be NULL */
    gw_time timeout;
    long code;
    gw_buf reply; /* the caller frees it */
} gw_post;

/*
 * Requests fail once `*cancel` is true. The first call loads libcurl, and must not race with
 * another.
 */
gw_status gw_web_open(const gw_settings *settings, const atomic_bool *cancel, gw_web **out,
                      gw_error *err);

/* GW_ERR_REFUSED means that TLS cannot work as it is set up. */
gw_status gw_web_post(gw_web *web, gw_post *post, gw_error *err);

/* Takes NULL. */
void gw_web_close(gw_web *web);

#endif
