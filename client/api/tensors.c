/* The calls on tensors: checking their arguments, and making them requests. */
#include "client/runtime/client.h"

#include <math.h>
#include <stdlib.h>

#include "client/api/arrays.h"
#include "client/core/base/hyper.h"
#include "client/core/base/scan.h"
#include "common/config/options.h"

static gw_status check_tensor(const gw_tensor *tensor, const char *call)
{
    return gw_check_client(tensor ? tensor->client : NULL, call);
}

static gw_status check_dense(const gw_tensor *tensor, const char *call)
{
    gw_status status = check_tensor(tensor, call);
    if (!status && tensor && tensor->handle.spec.sparse)
        return gw_refuse(
            GW_ERR_INVALID,
            "%s is for dense tensors, and '%s' is a table; see gw_pull_rows() and gw_push_rows()",
            call, tensor->handle.spec.name);
    return status;
}

static const char *name_of(const gw_tensor *tensor)
{
    return tensor->handle.spec.name;
}

void gw_tensor_free(gw_tensor *tensor)
{
    pthread_mutex_lock(&tensor->client->lock);
    gw_list_remove(&tensor->link);
    pthread_mutex_unlock(&tensor->client->lock);
    free((char *)tensor->handle.spec.name);
    free(tensor);
}

/* ---- Declaring ---- */

static bool has(gw_row_set named, const char *name)
{
    return named & gw_schema_bit(&gw_options_table, gw_schema_find(&gw_options_table, name));
}

static gw_status read_options(const gw_client *client, const char *text, gw_spec *spec,
                              gw_error *err)
{
    gw_options *options = &spec->options;
    gw_row_set named;
    gw_rule rule = client->settings.mode == GW_MODE_ROUNDS ? GW_RULE_AVERAGE : GW_RULE_SGD;
    if (gw_options_read(text, rule, options, &named, err))
        return err->status;
    if (!has(named, "seed") && spec->sparse && spec->name)
        options->sparse.seed = gw_default_seed(spec->name);
    if (!has(named, "mode"))
        options->mode = client->settings.mode;
    if (!has(named, "staleness") && options->mode == GW_MODE_ASYNC)
        options->staleness = client->settings.staleness;
    if (!has(named, "deterministic"))
        options->deterministic = client->settings.deterministic;
    if (!has(named, "quorum"))
        options->quorum = client->settings.quorum;
    if (options->quorum > client->settings.trainers)
        return gw_fail(err, GW_ERR_INVALID, "quorum cannot be more than the job's %d trainers",
                       (int)client->settings.trainers);
    return GW_OK;
}

gw_status gw_declare(gw_client *client, const char *name, gw_dtype dtype, size_t ndim,
                     const uint64_t *shape, const char *settings, gw_tensor **tensor)
{
    if (!tensor || (ndim && !shape))
        return gw_refuse(GW_ERR_INVALID, "gw_declare needs a shape, and a place for the tensor");
    *tensor = NULL;
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    gw_spec spec = {
        .name = name, .dtype = dtype, .ndim = (uint32_t)GW_MIN(ndim, (size_t)GW_MAX_DIMS + 1)};
    for (size_t i = 0; i < GW_MIN(ndim, (size_t)GW_MAX_DIMS); i++)
        spec.shape[i] = shape[i];
    return gw_tensor_declare(client, spec, settings, tensor);
}

gw_status gw_tensor_declare(gw_client *client, gw_spec spec, const char *settings,
                            gw_tensor **tensor)
{
    const char *name = spec.name;
    gw_error err;
    if (read_options(client, settings, &spec, &err) || gw_spec_check(&spec, &err))
        return gw_refuse(err.status, "cannot declare '%.200s': %s", name ? name : "", err.text);

    gw_tensor *fresh = calloc(1, sizeof *fresh);
    spec.name = fresh ? strdup(name) : NULL;
    if (!spec.name) {
        free(fresh);
        return gw_refuse(GW_ERR_LIMIT, "out of memory for a tensor");
    }
    fresh->handle.spec = spec;
    fresh->client = client;
    fresh->options = spec.options;
    pthread_mutex_lock(&client->lock);
    gw_list_add(&client->tensors, &fresh->link);
    pthread_mutex_unlock(&client->lock);
    gw_status status = gw_request_run(gw_request_new(client, GW_OP_DECLARE, fresh), NULL);
    if (status) {
        gw_tensor_free(fresh);
        return status;
    }
    fresh->options = fresh->handle.spec.options;
    if (fresh->handle.adopts && (status = gw_array_adopt(fresh))) {
        gw_error_set(&err, status, "cannot declare '%.200s': %s", name, gw_last_error());
        gw_drop(fresh); /* if that fails too, the client frees it at its end */
        return gw_raise(&err);
    }
    *tensor = fresh;
    return GW_OK;
}

gw_status gw_drop(gw_tensor *tensor)
{
    gw_status status = check_tensor(tensor, __func__);
    if (status)
        return status;
    pthread_mutex_lock(&tensor->client->lock);
    bool busy = tensor->users;
    pthread_mutex_unlock(&tensor->client->lock);
    if (busy)
        return gw_refuse(GW_ERR_BUSY, "requests still use '%s'; gw_wait() for them first",
                         name_of(tensor));
    status = gw_request_run(gw_request_new(tensor->client, GW_OP_DROP, tensor), NULL);
    if (!status)
        gw_tensor_free(tensor);
    return status;
}

gw_status gw_set(gw_tensor *tensor, const char *settings)
{
    gw_status status = check_tensor(tensor, __func__);
    gw_error err;
    if (status)
        return status;
    const gw_spec *spec = &tensor->handle.spec;
    pthread_mutex_lock(&tensor->client->lock);
    gw_options options = tensor->options;
    gw_row_set tuned = tensor->tuned;
    status = gw_options_change(settings, &options, &tuned, &err);
    if (!status)
        status = gw_options_check_kind(&options, spec->sparse, &err);
    if (!status && options.mode == GW_MODE_ROUNDS && gw_options_diff(&options, &spec->options))
        status = gw_fail(&err, GW_ERR_INVALID,
                         "gw_set cannot go with mode=rounds, where sites come and go; declare a "
                         "schedule, or restore with other settings");
    if (!status)
        status = gw_options_check_state(&spec->options, &options, &err);
    if (!status) {
        tensor->options = options;
        tensor->tuned = tuned;
    }
    pthread_mutex_unlock(&tensor->client->lock);
    return status ? gw_refuse(status, "cannot change '%s': %s", spec->name, err.text) : GW_OK;
}

gw_status gw_get(gw_tensor *tensor, const char *name, char *text, size_t capacity)
{
    gw_status status = check_tensor(tensor, __func__);
    const gw_setting *row = name ? gw_schema_find(&gw_options_table, name) : NULL;
    char value[GW_SETTING_TEXT];
    if (status)
        return status;
    if (!row)
        return gw_refuse(GW_ERR_INVALID,
                         "a tensor has no setting '%.100s'; `gradwire settings` lists them",
                         name ? name : "");
    pthread_mutex_lock(&tensor->client->lock);
    gw_options options = tensor->options;
    options.hyper = gw_hyper_in_force(&options, &tensor->base, &options.hyper, tensor->tuned);
    pthread_mutex_unlock(&tensor->client->lock);
    gw_setting_format(row, &options, value);
    if (!text || strlen(value) >= capacity)
        return gw_refuse(GW_ERR_LIMIT, "the value of %s needs a buffer of %zu bytes", name,
                         strlen(value) + 1);
    memcpy(text, value, strlen(value) + 1);
    return GW_OK;
}

uint64_t gw_step(const gw_tensor *tensor)
{
    return tensor ? tensor->handle.step : 0;
}

/* ---- Moving data ---- */

typedef struct move {
    const char *call;
    gw_op_kind kind;
    uint32_t plane;
    const void *in;
    void *out;
    double weight;
    bool exact; /* whatever the tensor's wire type */
    bool keeps_master;
} move;

gw_status gw_check_weight(const gw_tensor *tensor, const char *call, double weight)
{
    if (weight == 0 || (weight >= GW_MIN_WEIGHT && weight <= GW_MAX_WEIGHT))
        return GW_OK;
    return gw_refuse(GW_ERR_INVALID, "%s on '%s' has weight %g; it must be 0, or between %g and %g",
                     call, name_of(tensor), weight, GW_MIN_WEIGHT, GW_MAX_WEIGHT);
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

static gw_status run_move(gw_tensor *tensor, move m, gw_request **out)
{
    if (out)
        *out = NULL;
    gw_status status = check_dense(tensor, m.call);
    if (status)
        return status;
    gw_client *client = tensor->client;
    const gw_spec *spec = &tensor->handle.spec;
    size_t bytes = gw_spec_elements(spec) * gw_dtype_size(gw_transfer_dtype(spec, m.plane));
    gw_loans *loans;
    if ((status = gw_check_round_move(tensor, m.call, m.kind, m.in || !bytes)) ||
        (status = check_move(tensor, &m, bytes)) ||
        (status = gw_loans_take(tensor, m.in, m.out, bytes, &loans)))
        return status;
    bool narrow = spec->options.wire && !m.exact;
    if (loans && (narrow || spec->options.compress)) {
        gw_loans_cancel(loans);
        return gw_refuse(GW_ERR_INVALID,
                         "%s on '%s' has device memory, and %s is for host memory; declare the "
                         "tensor as fp16 or bf16 instead",
                         m.call, name_of(tensor), narrow ? "wire" : "compress");
    }
    gw_request *request = gw_request_new(client, m.kind, tensor);
    if (!request) {
        gw_loans_cancel(loans);
        return GW_ERR_LIMIT;
    }
    request->op.plane = m.plane;
    request->op.narrow = narrow;
    request->op.exact = m.exact;
    request->op.keeps_master = m.keeps_master;
    request->op.weight = m.weight;
    pthread_mutex_lock(&client->lock);
    request->op.in = gw_memory_borrow(client, m.in, bytes, &request->pinned[0]);
    request->op.out = gw_memory_borrow(client, m.out, bytes, &request->pinned[1]);
    bool alone = tensor->users == 1;
    pthread_mutex_unlock(&client->lock);
    gw_loans_give(loans, request);
    /*
     * Here the gradient is likely in the cache, and other tensors keep moving meanwhile. But an
     * earlier request may yet fill the buffer, and the search then waits for this one's turn.
     */
    if (alone)
        gw_scan_host(&request->op);
    return gw_request_run(request, out);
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

static gw_status move_count(gw_tensor *tensor, const move *m)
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
    gw_status status = check_dense(tensor, m.call);
    if (status)
        return status;
    if (name && strcmp(name, "step") == 0)
        return move_count(tensor, &m);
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
