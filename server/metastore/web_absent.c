/* web.h in a build that has no libcurl. */
#include "server/metastore/web.h"

static gw_status absent(gw_error *err)
{
    return gw_fail(err, GW_ERR_INVALID,
                   "cannot use etcd: this gradwire was built without libcurl; install "
                   "libcurl4-openssl-dev (Fedora: libcurl-devel) and build or pip install it "
                   "again, or leave etcd unset");
}

gw_status gw_web_open(const gw_settings *settings, const atomic_bool *cancel, gw_web **out,
                      gw_error *err)
{
    (void)settings;
    (void)cancel;
    (void)out;
    return absent(err);
}

gw_status gw_web_post(gw_web *web, gw_post *post, gw_error *err)
{
    (void)web;
    (void)post;
    return absent(err);
}

void gw_web_close(gw_web *web)
{
    (void)web;
}
