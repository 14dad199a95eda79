/*
 * The calls that move a dense tensor's numbers: checking their arguments, and making them requests.
 */
#include <math.h>

#include "client/api/checks.h"
#include "client/core/base/scan.h"
#include "client/device/request.h"
#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/memory.h"
#include "client/runtime/requests.h"
#include "client/runtime/tensor.h"

/* The arguments of one call. */
typedef struct move {
    const char *call;
    gw_op_kind kind;
    uint32_t plane;
    const void *in;
    void *out;
    double weight;     /* of a push; for GW_OP_APPLY, the scale */
    bool exact;        /* not narrowed to the tensor's wire type */
    bool keeps_master; /* an element that is written back unchanged keeps its fp32 master copy */
} move;

static const char *name_of(const gw_tensor *tensor)
{
    return tensor->handle.spec.name;
}

static gw_status check_round_move(const gw_tensor *tensor, const char *call, gw_op_kind kind,
                                  bool has_values)
{
    const gw_spec *spec = &tensor->handle.spec;
    if (spec->options.mode != GW_MODE_ROUNDS)
        return GW_OK;
    if (kind == GW_OP_STAGE || kind == GW_OP_APPLY || kind == GW_OP_DISCARD)
        return gw_refuse(GW_ERR_INVALID, "%s on '%s' cannot go with mode=rounds; use gw_push()",
                         call, spec->name);
    if ((kind == GW_OP_PUSH || kind == GW_OP_EXCHANGE) && !has_values)
        return gw_refuse(GW_ERR_INVALID,
                         "%s on '%s' needs the site's values under mode=rounds, not NULL", call,
                         spec->name);
    return GW_OK;
}

static gw_status check_move(const gw_tensor *tensor, const move *m, size_t bytes)
{
    bool pushes = m->kind == GW_OP_PUSH || m->kind == GW_OP_EXCHANGE || m->kind == GW_OP_STAGE;
    bool needs_values = m->kind == GW_OP_INIT || m->kind == GW_OP_PULL ||
                        m->kind == GW_OP_EXCHANGE || m->kind == GW_OP_STORE;
    const void *needed = m->kind == GW_OP_STORE ? m->in : m->out;
    uintptr_t in = (uintptr_t)m->in, out = (uintptr_t)m->out;
    if (needs_values && !needed && bytes)
        return gw_refuse(GW_ERR_INVALID, "%s on '%s' needs a buffer of values, not NULL", m->call,
                         name_of(tensor));
    if (pushes && gw_check_weight(tensor, m->call, m->weight))
        return GW_ERR_INVALID;
    if (m->kind == GW_OP_APPLY && !(m->weight >= 0 && m->weight <= GW_MAX_WEIGHT))
        return gw_refuse(GW_ERR_INVALID, "%s on '%s' has scale %g; it must be between 0 and %g",
                         m->call, name_of(tensor), m->weight, GW_MAX_WEIGHT);
    if (m->kind == GW_OP_STAGE && tensor->handle.spec.options.quorum)
        return gw_refuse(GW_ERR_INVALID,
                         "%s on '%s' cannot go with quorum, since it waits for every trainer; "
                         "declare the tensor with quorum=0",
                         m->call, name_of(tensor));
    if (m->kind == GW_OP_STAGE && tensor->handle.spec.options.mode == GW_MODE_ASYNC)
        return gw_refuse(GW_ERR_INVALID,
                         "%s on '%s' cannot go with mode=async, since it waits for every trainer; "
                         "use gw_push() or gw_exchange()",
                         m->call, name_of(tensor));
    if (in && out && in != out && GW_MAX(in, out) - GW_MIN(in, out) < bytes)
        return gw_refuse(GW_ERR_INVALID,
                         "%s on '%s' has buffers that overlap; they must be the same or apart",
                         m->call, name_of(tensor));
    return GW_OK;
}

/* Consumes `on_device`. Returns NULL if memory ran out. */
static gw_request *make_request(gw_tensor *tensor, const move *m, size_t bytes,
                                gw_device_request *on_device)
{
    gw_client *client = tensor->client;
    gw_request *request = gw_request_new(client, m->kind, tensor);
    if (!request) {
        gw_device_request_cancel(on_device);
        return NULL;
    }
    request->op.plane = m->plane;
    request->op.narrow = tensor->handle.spec.options.wire && !m->exact;
    request->op.exact = m->exact;
    request->op.keeps_master = m->keeps_master;
    request->op.weight = m->weight;
    pthread_mutex_lock(&client->lock);
    request->op.in = gw_memory_borrow(client, m->in, bytes, &request->pinned[0]);
    request->op.out = gw_memory_borrow(client, m->out, bytes, &request->pinned[1]);
    bool alone = tensor->users == 1;
    pthread_mutex_unlock(&client->lock);
    gw_request_set_devices(request, on_device);
    /*
     * Scanning here finds the gradient in the cache, and keeps the event loop free. But an earlier
     * request may yet fill the buffer, and the scan is then left until this one begins.
     */
    if (alone)
        gw_scan_host(&request->op);
    return request;
}

static gw_status run_move(gw_tensor *tensor, move m, gw_request **out)
{
    if (out)
        *out = NULL;
    gw_status status = gw_check_dense(tensor, m.call);
    if (status)
        return status;
    const gw_spec *spec = &tensor->handle.spec;
    size_t bytes = gw_spec_elements(spec) * gw_dtype_size(gw_transfer_dtype(spec, m.plane));
    gw_device_request *on_device;
    if ((status = check_round_move(tensor, m.call, m.kind, m.in || !bytes)) ||
        (status = check_move(tensor, &m, bytes)) ||
        (status = gw_tensor_find_devices(tensor, m.in, m.out, bytes, &on_device)))
        return status;
    bool narrow = spec->options.wire && !m.exact;
    if (on_device && (narrow || spec->options.compress)) {
        gw_device_request_cancel(on_device);
        return gw_refuse(GW_ERR_INVALID,
                         "%s on '%s' has device memory, and %s is for host memory; declare the "
                         "tensor as fp16 or bf16 instead",
                         m.call, name_of(tensor), narrow ? "wire" : "compress");
    }
    return gw_request_run(make_request(tensor, &m, bytes, on_device), out);
}

gw_status gw_init(gw_tensor *tensor, void *values)
{
    return run_move(tensor,
                    (move){__func__, GW_OP_INIT, .in = values, .out = values, .exact = true}, NULL);
}

gw_status gw_push(gw_tensor *tensor, const void *grad, double weight, gw_request **request)
{
    return run_move(tensor, (move){__func__, GW_OP_PUSH, .in = grad, .weight = weight}, request);
}

gw_status gw_pull(gw_tensor *tensor, void *values, gw_request **request)
{
    return run_move(tensor, (move){__func__, GW_OP_PULL, .out = values}, request);
}

gw_status gw_exchange(gw_tensor *tensor, const void *grad, double weight, void *values,
                      gw_request **request)
{
    return run_move(tensor,
                    (move){__func__, GW_OP_EXCHANGE, .in = grad, .out = values, .weight = weight},
                    request);
}

gw_status gw_write(gw_tensor *tensor, const void *values, gw_request **request)
{
    return run_move(
        tensor, (move){__func__, GW_OP_STORE, .in = values, .exact = true, .keeps_master = true},
        request);
}

/* ---- Two phases ---- */

gw_status gw_stage(gw_tensor *tensor, const void *grad, double weight, gw_request **request)
{
    return run_move(tensor, (move){__func__, GW_OP_STAGE, .in = grad, .weight = weight}, request);
}

double gw_grad_norm(const gw_tensor *tensor)
{
    return tensor ? tensor->handle.norm : 0;
}

bool gw_has_mean(const gw_tensor *tensor)
{
    return tensor && tensor->handle.has_mean;
}

gw_status gw_pull_mean(gw_tensor *tensor, void *grad, gw_request **request)
{
    return run_move(tensor, (move){__func__, GW_OP_PULL, GW_PLANE_MEAN, .out = grad, .exact = true},
                    request);
}

gw_status gw_replace_mean(gw_tensor *tensor, const void *grad, gw_request **request)
{
    return run_move(tensor, (move){__func__, GW_OP_STORE, GW_PLANE_MEAN, .in = grad, .exact = true},
                    request);
}

gw_status gw_apply(gw_tensor *tensor, double scale, void *values, gw_request **request)
{
    return run_move(tensor, (move){__func__, GW_OP_APPLY, .out = values, .weight = scale}, request);
}

gw_status gw_discard(gw_tensor *tensor, gw_request **request)
{
    return run_move(tensor, (move){.call = __func__, .kind = GW_OP_DISCARD}, request);
}

/* ---- Optimizer state ---- */

static gw_status find_plane(const gw_tensor *tensor, const char *name, uint32_t *found)
{
    const gw_spec *spec = &tensor->handle.spec;
    char known[128] = "step";
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        const char *its = plane != GW_PLANE_VALUES ? gw_plane_name(spec, plane)
                          : spec->dtype == GW_F32  ? "master"
                                                   : NULL;
        *found = plane;
        if (its && name && strcmp(its, name) == 0)
            return GW_OK;
        if (its)
            gw_append(known, sizeof known, ", %s", its);
    }
    return gw_refuse(GW_ERR_INVALID, "'%s' has no state called '%.100s'; it has %s", spec->name,
                     name ? name : "", known);
}

/* The state called "step" is the count of updates, which the engines keep in no plane. */
static gw_status move_update_count(gw_tensor *tensor, const move *m)
{
    float step = 0;
    uint64_t updates;
    if (!m->in && !m->out)
        return gw_refuse(GW_ERR_INVALID, "%s on '%s' needs a float, not NULL", m->call,
                         name_of(tensor));
    gw_status status = m->in ? gw_copy_from_user(tensor, &step, m->in, sizeof step) : GW_OK;
    if (status)
        return status;
    if (!(step >= 0 && step <= 1e15F && step == floorf(step)))
        return gw_refuse(GW_ERR_INVALID, "the step of '%s' must be a whole number from 0, not %g",
                         name_of(tensor), step);
    gw_request *request = gw_request_new(tensor->client, m->kind, tensor);
    if (!request)
        return GW_ERR_LIMIT;
    request->op.plane = GW_PLANE_UPDATES;
    request->op.number = (uint64_t)step;
    gw_request_post(request);
    status = gw_request_end(request, &updates);
    step = (float)updates;
    return status || !m->out ? status : gw_copy_to_user(tensor, m->out, &step, sizeof step);
}

static gw_status move_state(gw_tensor *tensor, const char *name, move m)
{
    gw_status status = gw_check_dense(tensor, m.call);
    if (status)
        return status;
    if (name && strcmp(name, "step") == 0)
        return move_update_count(tensor, &m);
    m.exact = true;
    status = find_plane(tensor, name, &m.plane);
    return status ? status : run_move(tensor, m, NULL);
}

gw_status gw_read_state(gw_tensor *tensor, const char *name, float *values)
{
    return move_state(tensor, name, (move){__func__, GW_OP_PULL, .out = values});
}

gw_status gw_write_state(gw_tensor *tensor, const char *name, const float *values)
{
    return move_state(tensor, name, (move){__func__, GW_OP_STORE, .in = values});
}
