/*
 * The state in etcd, under PREFIX/JOB/. `job` exists while the job does. `coordinator` holds an
 * address under a short lease; the revision that made it is the term, and every transaction on
 * `state/NUMBER` is conditional on that.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "server/metastore/backend.h"
#include "server/metastore/etcd.h"

/* What a job leaves when all of it is killed goes after this long. A suspended job has as long. */
enum { JOB_LEASE_SECONDS = 7 * 86400, PAGE = 128 };
#define JOB_RENEWAL (600 * GW_SECOND)

typedef struct cellar {
    gw_state_backend backend;
    gw_etcd leases, pieces; /* one for each group of calls */
    atomic_size_t answered;
    char root[GW_SETTING_TEXT + 32], address[GW_ADDRESS_BYTES];
    int64_t seconds, lease;
    int64_t job_lease; /* follows from the job's id, so that no retry makes a second */
    gw_time next_job_renewal;
} cellar;

static cellar *cellar_of(gw_state_backend *backend)
{
    return GW_OWNER(backend, cellar, backend);
}

/* ---- Requests ---- */

static json_t *key(const cellar *c, const char *name)
{
    char text[sizeof c->root + 32];
    int length = snprintf(text, sizeof text, "%s%s", c->root, name);
    return gw_etcd_bytes((gw_bytes){text, (uint32_t)length});
}

static json_t *piece_key(const cellar *c, uint64_t number)
{
    char name[32];
    snprintf(name, sizeof name, "/state/%016" PRIx64, number);
    return key(c, name);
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

/* etcd chooses the id if that is 0. */
static gw_status grant(cellar *c, int64_t *seconds, int64_t *lease, gw_error *err)
{
    json_t *reply;
    if (gw_etcd_call(
            &c->leases, "lease/grant",
            json_pack("{s:o, s:o}", "ID", gw_etcd_number(*lease), "TTL", gw_etcd_number(*seconds)),
            &reply, err))
        return err->status;
    *lease = gw_etcd_read_number(reply, "ID");
    *seconds = gw_etcd_read_number(reply, "TTL");
    json_decref(reply);
    if (!*lease || *seconds < 1 || *seconds > JOB_LEASE_SECONDS)
        return gw_fail(err, GW_ERR_REFUSED, "what answers at %s is not etcd: it grants no lease",
                       c->leases.settings->etcd);
    return GW_OK;
}

static gw_status revoke_lease(gw_etcd *etcd, int64_t lease, gw_error *err)
{
    gw_status status =
        lease ? call(etcd, "lease/revoke", json_pack("{s:o}", "ID", gw_etcd_number(lease)), err)
              : GW_OK;
    return status == GW_ERR_EVICTED ? GW_OK : status;
}

static gw_status keep_alive(cellar *c, int64_t lease, gw_error *err)
{
    json_t *reply;
    if (gw_etcd_call(&c->leases, "lease/keepalive", json_pack("{s:o}", "ID", gw_etcd_number(lease)),
                     &reply, err))
        return err->status;
    bool alive = gw_etcd_read_number(json_object_get(reply, "result"), "TTL") > 0;
    json_decref(reply);
    return alive ? GW_OK : gw_fail(err, GW_ERR_EVICTED, "its lease in etcd has run out");
}

static gw_status renew(gw_state_backend *backend, gw_error *err)
{
    cellar *c = cellar_of(backend);
    gw_error ignored;
    if (keep_alive(c, c->lease, err))
        return err->status;
    if (gw_clock() >= c->next_job_renewal && !keep_alive(c, c->job_lease, &ignored))
        c->next_job_renewal = gw_clock() + JOB_RENEWAL;
    return GW_OK;
}

/* ---- Being the coordinator ---- */

static gw_status found(gw_state_backend *backend, gw_error *err)
{
    cellar *c = cellar_of(backend);
    int64_t seconds = JOB_LEASE_SECONDS, lease = c->job_lease;
    if (grant(c, &seconds, &lease, err) && !strstr(err->text, "lease already exists"))
        return err->status;
    gw_bytes version = {GW_VERSION, sizeof GW_VERSION - 1};
    return call(&c->leases, "kv/txn",
                json_pack("{s:[o]}", "success", op_put(key(c, "/job"), version, lease)), err);
}

/* Either branch of a transaction ends by reading both keys. A retry may find its own work. */
static gw_status ask_who_leads(cellar *c, json_t *conditions, json_t *changes, gw_claim *claim,
                               gw_error *err)
{
    json_t *reply,
        *reads = json_pack("[o, o]", op_get(key(c, "/job")), op_get(key(c, "/coordinator")));
    gw_buf holder = {0};
    json_array_extend(changes, reads);
    if (gw_etcd_call(&c->leases, "kv/txn",
                     json_pack("{s:o, s:o, s:o}", "compare", conditions, "success", changes,
                               "failure", reads),
                     &reply, err))
        return err->status;
    size_t count = json_array_size(json_object_get(reply, "responses"));
    const json_t *job = pair_in(reply, count - 2), *leader = pair_in(reply, count - 1);
    claim->gone = !job;
    if (leader && c->lease && gw_etcd_read_number(leader, "lease") == c->lease)
        claim->term = (uint64_t)gw_etcd_read_number(leader, "mod_revision");
    else if (leader && gw_etcd_read_bytes(leader, "value", &holder))
        snprintf(claim->holder, sizeof claim->holder, "%s", holder.data);
    gw_buf_free(&holder);
    json_decref(reply);
    return count >= 2 ? GW_OK
                      : gw_fail(err, GW_ERR_REFUSED, "what answers at %s is not etcd",
                                c->leases.settings->etcd);
}

static gw_status claim(gw_state_backend *backend, bool take, gw_claim *out, gw_error *err)
{
    cellar *c = cellar_of(backend);
    int64_t seconds = c->seconds;
    *out = (gw_claim){0};
    if (revoke_lease(&c->leases, c->lease, err))
        return err->status;
    c->lease = 0;
    if (ask_who_leads(c, json_array(), json_array(), out, err))
        return err->status;
    if (!take || out->gone || *out->holder)
        return GW_OK;
    out->since = gw_clock();
    if (grant(c, &seconds, &c->lease, err))
        return err->status;
    out->lease = (gw_time)seconds * GW_SECOND;
    gw_bytes address = {c->address, (uint32_t)strlen(c->address)};
    return ask_who_leads(c,
                         json_pack("[o, o]", revision_is(key(c, "/job"), "GREATER", 0),
                                   revision_is(key(c, "/coordinator"), "EQUAL", 0)),
                         json_pack("[o]", op_put(key(c, "/coordinator"), address, c->lease)), out,
                         err);
}

/* ---- The state ---- */

static gw_status in_term(cellar *c, uint64_t term, json_t *operations, json_t **out, gw_error *err)
{
    json_t *reply;
    if (gw_etcd_call(&c->pieces, "kv/txn",
                     json_pack("{s:[o], s:o}", "compare",
                               revision_is(key(c, "/coordinator"), "EQUAL", term), "success",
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

static gw_status take_page(const cellar *c, const json_t *pairs, gw_assembly *pieces, gw_error *err)
{
    size_t skip = strlen(c->root) + strlen("/state/");
    gw_buf name = {0}, value = {0};
    bool valid = true;
    for (size_t i = 0; valid && i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        uint64_t number = 0;
        valid = gw_etcd_read_bytes(pair, "key", &name) && name.size > skip &&
                gw_piece_number((const char *)name.data + skip, name.size - skip, &number) &&
                number >= pieces->next && gw_etcd_read_bytes(pair, "value", &value);
        if (valid)
            gw_assembly_add(pieces, number, (const char *)name.data, gw_buf_bytes(&value));
    }
    gw_buf_free(&name);
    gw_buf_free(&value);
    return valid ? GW_OK : gw_fail(err, GW_ERR_STORAGE, "it has a key that is not gradwire's");
}

static gw_status load(gw_state_backend *backend, uint64_t term, gw_assembly *pieces, gw_error *err)
{
    cellar *c = cellar_of(backend);
    gw_status status = GW_OK;
    for (bool more = true; more && !status;) {
        json_t *reply = NULL;
        if (in_term(c, term,
                    json_pack("[{s:{s:o, s:o, s:i}}]", "request_range", "key",
                              piece_key(c, pieces->next), "range_end", key(c, "/state0"), "limit",
                              PAGE),
                    &reply, err))
            return err->status;
        const json_t *pairs = json_object_get(range_in(reply, 0), "kvs");
        more = json_array_size(pairs) == PAGE;
        status = take_page(c, pairs, pieces, err);
        json_decref(reply);
    }
    return status;
}

static gw_status put(gw_state_backend *backend, uint64_t term, uint64_t number, gw_bytes piece,
                     uint64_t keep, gw_error *err)
{
    cellar *c = cellar_of(backend);
    json_t *operations = json_pack("[o]", op_put(piece_key(c, number), piece, c->job_lease));
    if (keep)
        json_array_append_new(operations, op_delete(piece_key(c, 0), piece_key(c, keep)));
    return in_term(c, term, operations, NULL, err);
}

/* '0' is the character after '/'. */
static gw_status erase(gw_state_backend *backend, uint64_t term, gw_error *err)
{
    cellar *c = cellar_of(backend);
    if (in_term(c, term, json_pack("[o]", op_delete(key(c, "/"), key(c, "0"))), NULL, err))
        return err->status;
    return revoke_lease(&c->pieces, c->job_lease, err);
}

/* ---- Life ---- */

static void close_cellar(gw_state_backend *backend)
{
    cellar *c = cellar_of(backend);
    gw_error ignored; /* it runs out by itself */
    c->leases.slowness = 0;
    revoke_lease(&c->leases, c->lease, &ignored);
    gw_etcd_close(&c->leases);
    gw_etcd_close(&c->pieces);
    free(c);
}

/* Half of dead_after leaves the other half for taking over. etcd may insist on more. */
gw_status gw_etcd_backend_open(const gw_settings *settings, uint64_t job, const char *address,
                               gw_state_backend **out, gw_error *err)
{
    cellar *c = malloc(sizeof *c);
    if (!c)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *c = (cellar){.backend = {.found = found,
                              .claim = claim,
                              .renew = renew,
                              .load = load,
                              .put = put,
                              .erase = erase,
                              .close = close_cellar},
                  .job_lease = (int64_t)(job >> 1 | 1),
                  .seconds = (int64_t)GW_MAX(settings->dead_after / 2 / GW_SECOND, 1U)};
    size_t length = strlen(settings->etcd_prefix);
    length -= length && settings->etcd_prefix[length - 1] == '/';
    snprintf(c->root, sizeof c->root, "%.*s/%016" PRIx64, (int)length, settings->etcd_prefix, job);
    snprintf(c->address, sizeof c->address, "%s", address);
    snprintf(c->backend.name, sizeof c->backend.name, "etcd, under %s/", c->root);
    gw_time lease = (gw_time)c->seconds * GW_SECOND;
    gw_time timeout = GW_MIN(GW_MAX(lease / 3, GW_SECOND / 2), 3 * GW_SECOND);
    if (gw_etcd_open(&c->leases, settings, timeout, &c->backend.hurry, &c->answered, err) ||
        gw_etcd_open(&c->pieces, settings, 3 * timeout, &c->backend.hurry, &c->answered, err)) {
        close_cellar(&c->backend);
        return err->status;
    }
    *out = &c->backend;
    return GW_OK;
}
