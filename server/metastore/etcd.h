/* A client of etcd's v3 API in its JSON form, for one thread at a time. Every call blocks. */
#ifndef GW_SERVER_METASTORE_ETCD_H
#define GW_SERVER_METASTORE_ETCD_H

#include <jansson.h>

#include "common/os/net.h"
#include "server/metastore/web.h"

enum { GW_MAX_ENDPOINTS = 16 };

typedef struct gw_etcd_endpoint {
    gw_address address;
    bool tls;
} gw_etcd_endpoint;

/* Reads the etcd setting, and checks those that go with it. */
gw_status gw_etcd_endpoints(const gw_settings *settings, gw_etcd_endpoint out[GW_MAX_ENDPOINTS],
                            size_t *count, gw_error *err);

typedef struct gw_etcd {
    const gw_settings *settings;
    gw_web *web;
    gw_etcd_endpoint endpoints[GW_MAX_ENDPOINTS];
    size_t count, current;
    atomic_size_t *answered;
    gw_time timeout; /* of a request; it is longer after some that have run out */
    unsigned slowness;
    bool logged_in;
    char *token;
} gw_etcd;

/*
 * Clients share `answered`, the endpoint that last did, so that only one waits for a silent member.
 * gw_etcd_close() must follow, after a failure too.
 */
gw_status gw_etcd_open(gw_etcd *etcd, const gw_settings *settings, gw_time timeout,
                       const atomic_bool *hurry, atomic_size_t *answered, gw_error *err);
void gw_etcd_close(gw_etcd *etcd);

/*
 * Calls a method such as "kv/txn" on each endpoint until one answers, so it may take effect more
 * than once. Releases `request`, which is NULL if memory ran out; the caller releases the reply.
 * The failure is GW_ERR_TRANSPORT if it may pass, and GW_ERR_EVICTED for a lease that is gone.
 */
gw_status gw_etcd_call(gw_etcd *etcd, const char *method, json_t *request, json_t **reply,
                       gw_error *err);

/* Bytes are written in base64, and 64-bit numbers as text. A field that is zero is left out. */
json_t *gw_etcd_bytes(gw_bytes bytes);
json_t *gw_etcd_number(int64_t number);
bool gw_etcd_read_bytes(const json_t *object, const char *field, gw_buf *out);
int64_t gw_etcd_read_number(const json_t *object, const char *field);

#endif
