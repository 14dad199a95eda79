/*
 * The backend for etcd, with its keys under PREFIX/JOB/. `job` exists while the job does.
 * `coordinator` holds an address under a short lease. The revision that made that key is the term,
 * and every transaction on `state/NUMBER` is conditional on it.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "server/metastore/backend.h"
#include "server/metastore/etcd.h"

/* The keys of a job whose processes were all killed, or are suspended, expire after this long. */
enum { JOB_LEASE_SECONDS = 7 * 86400, PAGE = 128 };
#define JOB_RENEWAL (600 * GW_SECOND)

typedef struct etcd_backend {
    gw_state_backend backend;
    gw_etcd leases, segments; /* a client for each thread: the election's, the state's */
    atomic_size_t answered;
    char root[GW_SETTING_TEXT + 32], address[GW_ADDRESS_BYTES];
    int64_t seconds, lease;
    int64_t job_lease; /* follows from the job's id, so that no retry makes a second */
    gw_time next_job_renewal;
} etcd_backend;

static etcd_backend *etcd_of(gw_state_backend *backend)
{
    return GW_OWNER(backend, etcd_backend, backend);
}

/* ---- Requests ---- */

static json_t *key(const etcd_backend *b, const char *name)
{
    char text[sizeof b->root + 32];
    int length = snprintf(text, sizeof text, "%s%s", b->root, name);
    return gw_etcd_bytes((gw_bytes){text, (uint32_t)length});
}

static json_t *segment_key(const etcd_backend *b, uint64_t number)
{
    char name[32];
    snprintf(name, sizeof name, "/state/%016" PRIx64, number);
    return key(b, name);
}

static json_t *op_get(json_t *from)
{
    return json_pack("{s:{s:o}}", "request_range", "key", from);
}

static json_t *op_put(json_t *at, gw_bytes value, int64_t lease)
{
    return json_pack("{s:{s:o, s:o, s:o}}", "request_put", "key", at, "value", gw_etcd_bytes(value),
                     "lease", gw_etcd_number(lease));
}

static json_t *op_delete(json_t *from, json_t *until)
{
    return json_pack("{s:{s:o, s:o}}", "request_delete_range", "key", from, "range_end", until);
}

/* A key that does not exist has revision 0. */
static json_t *revision_is(json_t *of, const char *relation, uint64_t revision)
{
    return json_pack("{s:o, s:s, s:s, s:o}", "key", of, "target", "MOD", "result", relation,
                     "mod_revision", gw_etcd_number((int64_t)revision));
}

static const json_t *range_in(const json_t *reply, size_t index)
{
    return json_object_get(json_array_get(json_object_get(reply, "responses"), index),
                           "response_range");
}

static const json_t *pair_in(const json_t *reply, size_t index)
{
    return json_array_get(json_object_get(range_in(reply, index), "kvs"), 0);
}

static gw_status call(gw_etcd *etcd, const char *method, json_t *request, gw_error *err)
{
    json_t *reply;
    gw_status status = gw_etcd_call(etcd, method, request, &reply, err);
    json_decref(reply);
    return status;
}

/* ---- Leases ---- */

/* etcd chooses the id if `*lease` is 0, and may grant more than `*seconds`. */
static gw_status grant(etcd_backend *b, int64_t *seconds, int64_t *lease, gw_error *err)
{
    json_t *reply;
    if (gw_etcd_call(
            &b->leases, "lease/grant",
            json_pack("{s:o, s:o}", "ID", gw_etcd_number(*lease), "TTL", gw_etcd_number(*seconds)),
            &reply, err))
        return err->status;
    *lease = gw_etcd_read_number(reply, "ID");
    *seconds = gw_etcd_read_number(reply, "TTL");
    json_decref(reply);
    if (!*lease || *seconds < 1 || *seconds > JOB_LEASE_SECONDS)
        return gw_fail(err, GW_ERR_REFUSED, "what answers at %s is not etcd: it grants no lease",
                       b->leases.settings->server.etcd);
    return GW_OK;
}

static gw_status revoke_lease(gw_etcd *etcd, int64_t lease, gw_error *err)
{
    gw_status status =
        lease ? call(etcd, "lease/revoke", json_pack("{s:o}", "ID", gw_etcd_number(lease)), err)
              : GW_OK;
    return status == GW_ERR_EVICTED ? GW_OK : status;
}

static gw_status keep_alive(etcd_backend *b, int64_t lease, gw_error *err)
{
    json_t *reply;
    if (gw_etcd_call(&b->leases, "lease/keepalive", json_pack("{s:o}", "ID", gw_etcd_number(lease)),
                     &reply, err))
        return err->status;
    bool alive = gw_etcd_read_number(json_object_get(reply, "result"), "TTL") > 0;
    json_decref(reply);
    return alive ? GW_OK : gw_fail(err, GW_ERR_EVICTED, "its lease in etcd has run out");
}

static gw_status renew(gw_state_backend *backend, gw_error *err)
{
    etcd_backend *b = etcd_of(backend);
    gw_error ignored;
    if (keep_alive(b, b->lease, err))
        return err->status;
    if (gw_clock() >= b->next_job_renewal && !keep_alive(b, b->job_lease, &ignored))
        b->next_job_renewal = gw_clock() + JOB_RENEWAL;
    return GW_OK;
}

/* ---- The election ---- */

static gw_status create_job(gw_state_backend *backend, gw_error *err)
{
    etcd_backend *b = etcd_of(backend);
    int64_t seconds = JOB_LEASE_SECONDS, lease = b->job_lease;
    /* The precondition that fails is that the lease is new: an earlier try has granted it. */
    if (grant(b, &seconds, &lease, err) && b->leases.refusal != GW_GRPC_FAILED_PRECONDITION)
        return err->status;
    gw_bytes version = {GW_VERSION, sizeof GW_VERSION - 1};
    return call(&b->leases, "kv/txn",
                json_pack("{s:[o]}", "success", op_put(key(b, "/job"), version, lease)), err);
}

/*
 * Makes the `changes` if the `conditions` hold, and either way reads `job` and `coordinator`. The
 * winner is known by its lease, since a retry may find the work of an earlier try.
 */
static gw_status ask_who_leads(etcd_backend *b, json_t *conditions, json_t *changes,
                               gw_campaign *campaign, gw_error *err)
{
    json_t *reply,
        *reads = json_pack("[o, o]", op_get(key(b, "/job")), op_get(key(b, "/coordinator")));
    gw_buf holder = {0};
    json_array_extend(changes, reads);
    if (gw_etcd_call(&b->leases, "kv/txn",
                     json_pack("{s:o, s:o, s:o}", "compare", conditions, "success", changes,
                               "failure", reads),
                     &reply, err))
        return err->status;
    size_t count = json_array_size(json_object_get(reply, "responses"));
    const json_t *job = pair_in(reply, count - 2), *leader = pair_in(reply, count - 1);
    campaign->gone = !job;
    if (leader && b->lease && gw_etcd_read_number(leader, "lease") == b->lease)
        campaign->term = (uint64_t)gw_etcd_read_number(leader, "mod_revision");
    else if (leader && gw_etcd_read_bytes(leader, "value", &holder))
        snprintf(campaign->holder, sizeof campaign->holder, "%s", holder.data);
    gw_buf_free(&holder);
    json_decref(reply);
    return count >= 2 ? GW_OK
                      : gw_fail(err, GW_ERR_REFUSED, "what answers at %s is not etcd",
                                b->leases.settings->server.etcd);
}

static gw_status campaign(gw_state_backend *backend, bool take, gw_campaign *out, gw_error *err)
{
    etcd_backend *b = etcd_of(backend);
    int64_t seconds = b->seconds;
    *out = (gw_campaign){0};
    if (revoke_lease(&b->leases, b->lease, err))
        return err->status;
    b->lease = 0;
    if (ask_who_leads(b, json_array(), json_array(), out, err)) {
        out->denied = b->leases.refusal == GW_GRPC_PERMISSION_DENIED;
        return err->status;
    }
    if (!take || out->gone || *out->holder)
        return GW_OK;
    out->since = gw_clock();
    if (grant(b, &seconds, &b->lease, err))
        return err->status;
    out->lease = (gw_time)seconds * GW_SECOND;
    gw_bytes address = {b->address, (uint32_t)strlen(b->address)};
    return ask_who_leads(b,
                         json_pack("[o, o]", revision_is(key(b, "/job"), "GREATER", 0),
                                   revision_is(key(b, "/coordinator"), "EQUAL", 0)),
                         json_pack("[o]", op_put(key(b, "/coordinator"), address, b->lease)), out,
                         err);
}

/* ---- The state ---- */

static gw_status in_term(etcd_backend *b, uint64_t term, json_t *operations, json_t **out,
                         gw_error *err)
{
    json_t *reply;
    if (gw_etcd_call(&b->segments, "kv/txn",
                     json_pack("{s:[o], s:o}", "compare",
                               revision_is(key(b, "/coordinator"), "EQUAL", term), "success",
                               operations),
                     &reply, err))
        return err->status;
    bool succeeded = json_is_true(json_object_get(reply, "succeeded"));
    if (succeeded && out)
        *out = reply;
    else
        json_decref(reply);
    return succeeded ? GW_OK : gw_fail(err, GW_ERR_EVICTED, "its lease in etcd has run out");
}

static gw_status take_page(const etcd_backend *b, const json_t *pairs, gw_segment_reader *segments,
                           gw_error *err)
{
    size_t skip = strlen(b->root) + strlen("/state/");
    gw_buf name = {0}, value = {0};
    bool valid = true;
    for (size_t i = 0; valid && i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        uint64_t number = 0;
        valid = gw_etcd_read_bytes(pair, "key", &name) && name.size > skip &&
                gw_segment_number((const char *)name.data + skip, name.size - skip, &number) &&
                number >= segments->next && gw_etcd_read_bytes(pair, "value", &value);
        if (valid)
            gw_segment_reader_add(segments, number, (const char *)name.data, gw_buf_bytes(&value));
    }
    gw_buf_free(&name);
    gw_buf_free(&value);
    return valid ? GW_OK : gw_fail(err, GW_ERR_STORAGE, "it has a key that is not gradwire's");
}

static gw_status load(gw_state_backend *backend, uint64_t term, gw_segment_reader *segments,
                      gw_error *err)
{
    etcd_backend *b = etcd_of(backend);
    gw_status status = GW_OK;
    for (bool more = true; more && !status;) {
        json_t *reply = NULL;
        if (in_term(b, term,
                    json_pack("[{s:{s:o, s:o, s:i}}]", "request_range", "key",
                              segment_key(b, segments->next), "range_end", key(b, "/state0"),
                              "limit", PAGE),
                    &reply, err))
            return err->status;
        const json_t *pairs = json_object_get(range_in(reply, 0), "kvs");
        more = json_array_size(pairs) == PAGE;
        status = take_page(b, pairs, segments, err);
        json_decref(reply);
    }
    return status;
}

static gw_status put(gw_state_backend *backend, uint64_t term, uint64_t number, gw_bytes segment,
                     uint64_t keep, gw_error *err)
{
    etcd_backend *b = etcd_of(backend);
    json_t *operations = json_pack("[o]", op_put(segment_key(b, number), segment, b->job_lease));
    if (keep)
        json_array_append_new(operations, op_delete(segment_key(b, 0), segment_key(b, keep)));
    return in_term(b, term, operations, NULL, err);
}

/* '0' is the character after '/', so the range is every key of the job. */
static gw_status erase(gw_state_backend *backend, uint64_t term, gw_error *err)
{
    etcd_backend *b = etcd_of(backend);
    if (in_term(b, term, json_pack("[o]", op_delete(key(b, "/"), key(b, "0"))), NULL, err))
        return err->status;
    return revoke_lease(&b->segments, b->job_lease, err);
}

/* ---- Life ---- */

static void close_backend(gw_state_backend *backend)
{
    etcd_backend *b = etcd_of(backend);
    gw_error ignored; /* the lease runs out by itself */
    b->leases.slowness = 0;
    revoke_lease(&b->leases, b->lease, &ignored);
    gw_etcd_close(&b->leases);
    gw_etcd_close(&b->segments);
    free(b);
}

/* A lease of half of dead_after leaves the other half for taking over. etcd may insist on more. */
gw_status gw_etcd_backend_open(const gw_settings *settings, uint64_t job, const char *address,
                               gw_state_backend **out, gw_error *err)
{
    etcd_backend *b = malloc(sizeof *b);
    if (!b)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *b = (etcd_backend){.backend = {.create_job = create_job,
                                    .campaign = campaign,
                                    .renew = renew,
                                    .load = load,
                                    .put = put,
                                    .erase = erase,
                                    .close = close_backend},
                        .job_lease = (int64_t)(job >> 1 | 1),
                        .seconds = (int64_t)GW_MAX(settings->job.dead_after / 2 / GW_SECOND, 1U)};
    size_t length = strlen(settings->server.etcd_prefix);
    length -= length && settings->server.etcd_prefix[length - 1] == '/';
    snprintf(b->root, sizeof b->root, "%.*s/%016" PRIx64, (int)length, settings->server.etcd_prefix,
             job);
    snprintf(b->address, sizeof b->address, "%s", address);
    snprintf(b->backend.name, sizeof b->backend.name, "etcd, under %s/", b->root);
    gw_time lease = (gw_time)b->seconds * GW_SECOND;
    gw_time timeout = GW_MIN(GW_MAX(lease / 3, GW_SECOND / 2), 3 * GW_SECOND);
    if (gw_etcd_open(&b->leases, settings, timeout, &b->backend.cancel, &b->answered, err) ||
        gw_etcd_open(&b->segments, settings, 3 * timeout, &b->backend.cancel, &b->answered, err)) {
        close_backend(&b->backend);
        return err->status;
    }
    *out = &b->backend;
    return GW_OK;
}
