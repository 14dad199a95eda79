/* A small HTTP server with threads of its own. */
#ifndef GW_TOOLS_METRICS_HTTP_H
#define GW_TOOLS_METRICS_HTTP_H

#include "common/base/codec.h"
#include "common/base/status.h"

typedef struct gw_http {
    /* Answers a GET with a status code and text. Several may run at once, and they may block. */
    unsigned (*get)(struct gw_http *http, const char *path, gw_buf *text);
    void *daemon;
} gw_http;

/* The listening socket stays the caller's. */
gw_status gw_http_start(gw_http *http, int listener, gw_error *err);

/* Waits for every `get`. */
void gw_http_stop(gw_http *http);

#endif
