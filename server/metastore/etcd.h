/* A client of etcd's v3 API in its JSON form, for one thread at a time. Every call blocks. */
#ifndef GW_SERVER_METASTORE_ETCD_H
#define GW_SERVER_METASTORE_ETCD_H

#include <jansson.h>

#include "common/os/net.h"
#include "server/metastore/web.h"

enum { GW_MAX_ENDPOINTS = 16 };

/* The status codes of gRPC with which etcd refuses a call. */
typedef enum {
    GW_GRPC_CANCELLED = 1,
    GW_GRPC_UNKNOWN = 2,
    GW_GRPC_DEADLINE_EXCEEDED = 4,
    GW_GRPC_NOT_FOUND = 5,
    GW_GRPC_PERMISSION_DENIED = 7,
    GW_GRPC_FAILED_PRECONDITION = 9,
    GW_GRPC_INTERNAL = 13,
    GW_GRPC_UNAVAILABLE = 14,
    GW_GRPC_UNAUTHENTICATED = 16
} gw_grpc_code;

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
    gw_time timeout;   /* of one request */
    unsigned slowness; /* how often `timeout` is doubled, after calls that ran out */
    int64_t refusal;   /* the gw_grpc_code with which the last request was refused, or 0 */
    bool logged_in;
    char *token;
} gw_etcd;

/*
 * Clients share `answered`, the index of the endpoint that last answered, so that only one of them
 * waits for a silent member of etcd. gw_etcd_close() must follow, after a failure too.
 */
gw_status gw_etcd_open(gw_etcd *etcd, const gw_settings *settings, gw_time timeout,
                       const atomic_bool *cancel, atomic_size_t *answered, gw_error *err);
void gw_etcd_close(gw_etcd *etcd);

/*
 * Calls a method such as "kv/txn" on each endpoint until one answers, so it may take effect more
 * than once. Releases `request`, which is NULL if memory ran out; the caller releases the reply.
 * The failure is GW_ERR_TRANSPORT if it may pass, and GW_ERR_EVICTED for a lease that is gone.
 */
gw_status gw_etcd_call(gw_etcd *etcd, const char *method, json_t *request, json_t **reply,
                       gw_error *err);

/*
 * In etcd's JSON, bytes are base64, 64-bit numbers are text, and a field that is zero is left out.
 */
json_t *gw_etcd_bytes(gw_bytes bytes);
json_t *gw_etcd_number(int64_t number);
bool gw_etcd_read_bytes(const json_t *object, const char *field, gw_buf *out);
int64_t gw_etcd_read_number(const json_t *object, const char *field);

#endif
