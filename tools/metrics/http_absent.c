/* http.h in a build that has no libmicrohttpd. */
#include "tools/metrics/http.h"

gw_status gw_http_start(gw_http *http, int listener, gw_error *err)
{
    (void)http;
    (void)listener;
    return gw_fail(err, GW_ERR_INVALID,
                   "cannot serve metrics: this gradwire was built without libmicrohttpd; install "
                   "libmicrohttpd-dev (Fedora: libmicrohttpd-devel) and build or pip install it "
                   "again, or leave metrics unset");
}

void gw_http_stop(gw_http *http)
{
    (void)http;
}
