/* The calls on sparse tables: checking their arguments, and making them requests. */
#include <inttypes.h>

#include "client/api/checks.h"
#include "client/api/tensors.h"
#include "client/device/request.h"
#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/memory.h"
#include "client/runtime/requests.h"
#include "client/runtime/tensor.h"
#include "common/proto/sparse.h"

enum { WRITTEN_BYTES = 16 << 20 }; /* by one request of gw_write_rows() */

typedef struct rows_call {
    const char *name;
    gw_op_kind kind;
    gw_rows_verb verb;
    const uint64_t *ids;
    size_t count;
    const float *in;
    float *out;
    double weight;
    bool has_more;
} rows_call;

gw_status gw_declare_table(gw_client *client, const char *name, size_t width, const char *settings,
                           gw_tensor **table)
{
    if (!table)
        return gw_refuse(GW_ERR_INVALID, "gw_declare_table needs a place for the table");
    *table = NULL;
    gw_status status = gw_check_client(client, __func__);
    gw_spec spec = {.name = name, .dtype = GW_F32, .ndim = 1, .shape = {width}, .sparse = true};
    return status ? status : gw_tensor_declare(client, spec, settings, table);
}

static gw_status check_table(const gw_tensor *table, const char *call)
{
    gw_status status = gw_check_client(table ? table->client : NULL, call);
    if (!status && table && !table->handle.spec.sparse)
        return gw_refuse(GW_ERR_INVALID,
                         "%s is for tables, and '%s' is a dense tensor; see gw_declare_table()",
                         call, table->handle.spec.name);
    return status;
}

static gw_status check_on_host(gw_tensor *table, const rows_call *c, const void *floats)
{
    gw_device_request *on_device;
    gw_status status =
        gw_tensor_find_devices(table, c->ids, floats, c->count ? sizeof(float) : 0, &on_device);
    if (status || !on_device)
        return status;
    gw_device_request_cancel(on_device);
    return gw_refuse(GW_ERR_INVALID,
                     "%s on '%s' has device memory; a table's ids and rows must be on the host",
                     c->name, table->handle.spec.name);
}

static gw_status check_call(gw_tensor *table, const rows_call *c)
{
    const gw_spec *spec = &table->handle.spec;
    const void *floats = c->in ? c->in : c->out;
    if (c->count && (!c->ids || !floats))
        return gw_refuse(GW_ERR_INVALID, "%s on '%s' needs ids and rows, not NULL", c->name,
                         spec->name);
    if (!gw_batch_fits(c->count, gw_table_width(spec)))
        return gw_refuse(GW_ERR_LIMIT,
                         "%s on '%s' has %zu ids, and one call takes at most %" PRIu64
                         ", 1 GiB with their rows; use smaller batches",
                         c->name, spec->name, c->count,
                         GW_MAX_BATCH_BYTES / gw_batch_bytes(1, gw_table_width(spec)));
    gw_status status = gw_check_weight(table, c->name, c->weight);
    return status ? status : check_on_host(table, c, floats);
}

static gw_status run(gw_tensor *table, rows_call c, gw_request **out)
{
    if (out)
        *out = NULL;
    gw_status status = check_table(table, c.name);
    if (status || (status = check_call(table, &c)))
        return status;
    gw_client *client = table->client;
    gw_request *request = gw_request_new(client, c.kind, table);
    if (!request)
        return GW_ERR_LIMIT;
    size_t bytes = c.count * gw_table_width(&table->handle.spec) * sizeof(float);
    request->op.plane = c.verb;
    request->op.ids = c.ids;
    request->op.id_count = c.count;
    request->op.weight = c.weight;
    request->op.has_more = c.has_more;
    request->op.in.data = (void *)c.in;
    request->op.out.data = c.out;
    pthread_mutex_lock(&client->lock); /* gw_free() then refuses what is in use */
    gw_memory_borrow(client, c.ids, c.count * sizeof *c.ids, &request->pinned[0]);
    gw_memory_borrow(client, c.in ? c.in : c.out, bytes, &request->pinned[1]);
    pthread_mutex_unlock(&client->lock);
    return gw_request_run(request, out);
}

gw_status gw_pull_rows(gw_tensor *table, const uint64_t *ids, size_t count, float *rows,
                       gw_request **request)
{
    return run(table, (rows_call){__func__, GW_OP_PULL, GW_ROWS_PULL, ids, count, .out = rows},
               request);
}

gw_status gw_peek_rows(gw_tensor *table, const uint64_t *ids, size_t count, float *rows,
                       gw_request **request)
{
    return run(table, (rows_call){__func__, GW_OP_PULL, GW_ROWS_PEEK, ids, count, .out = rows},
               request);
}

gw_status gw_push_rows(gw_tensor *table, const uint64_t *ids, size_t count, const float *grads,
                       double weight, gw_request **request)
{
    return run(table,
               (rows_call){__func__, GW_OP_PUSH, .ids = ids, .count = count, .in = grads,
                           .weight = weight},
               request);
}

gw_status gw_write_rows(gw_tensor *table, const uint64_t *ids, size_t count, const float *rows)
{
    gw_status status = check_table(table, __func__);
    if (status || !table)
        return status;
    uint32_t width = gw_table_width(&table->handle.spec);
    size_t most = WRITTEN_BYTES / gw_batch_bytes(1, width);
    rows_call call = {__func__, GW_OP_STORE, GW_ROWS_WRITE, ids, .in = rows};
    for (;; call.ids += most, call.in += most * width) {
        call.count = GW_MIN(count, most);
        count -= call.count;
        call.has_more = count > 0;
        if ((status = run(table, call, NULL)) || !count)
            return status;
    }
}

gw_status gw_count_rows(gw_tensor *table, uint64_t *count)
{
    gw_status status = check_table(table, __func__);
    if (status || !table)
        return status;
    if (!count)
        return gw_refuse(GW_ERR_INVALID, "gw_count_rows on '%s' needs a place for the count",
                         table->handle.spec.name);
    gw_request *request = gw_request_new(table->client, GW_OP_PULL, table);
    if (!request)
        return GW_ERR_LIMIT;
    request->op.plane = GW_ROWS_COUNT;
    gw_request_post(request);
    return gw_request_end(request, count);
}
