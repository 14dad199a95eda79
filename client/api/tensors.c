#include "client/api/tensors.h"

#include "client/api/arrays.h"
#include "client/api/checks.h"
#include "client/core/base/hyper.h"
#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/requests.h"
#include "client/runtime/tensor.h"

static bool has(gw_row_set named, const char *name)
{
    return named & gw_schema_bit(&gw_options_table, gw_schema_find(&gw_options_table, name));
}

static gw_status read_options(const gw_client *client, const char *text, gw_spec *spec,
                              gw_error *err)
{
    gw_options *options = &spec->options;
    gw_row_set named;
    gw_rule rule = client->settings.job.mode == GW_MODE_ROUNDS ? GW_RULE_AVERAGE : GW_RULE_SGD;
    if (gw_options_read(text, rule, options, &named, err))
        return err->status;
    if (!has(named, "seed") && spec->sparse && spec->name)
        options->sparse.seed = gw_default_seed(spec->name);
    if (!has(named, "mode"))
        options->mode = client->settings.job.mode;
    if (!has(named, "staleness") && options->mode == GW_MODE_ASYNC)
        options->staleness = client->settings.job.staleness;
    if (!has(named, "deterministic"))
        options->deterministic = client->settings.job.deterministic;
    if (!has(named, "quorum"))
        options->quorum = client->settings.job.quorum;
    if (options->quorum > client->settings.job.trainers)
        return gw_fail(err, GW_ERR_INVALID, "quorum cannot be more than the job's %d trainers",
                       (int)client->settings.job.trainers);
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

    gw_tensor *fresh = gw_tensor_new(client, &spec);
    if (!fresh)
        return GW_ERR_LIMIT;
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
    gw_status status = gw_check_tensor(tensor, __func__);
    if (status)
        return status;
    pthread_mutex_lock(&tensor->client->lock);
    bool busy = tensor->users;
    pthread_mutex_unlock(&tensor->client->lock);
    if (busy)
        return gw_refuse(GW_ERR_BUSY, "requests still use '%s'; gw_wait() for them first",
                         tensor->handle.spec.name);
    status = gw_request_run(gw_request_new(tensor->client, GW_OP_DROP, tensor), NULL);
    if (!status)
        gw_tensor_free(tensor);
    return status;
}

gw_status gw_set(gw_tensor *tensor, const char *settings)
{
    gw_status status = gw_check_tensor(tensor, __func__);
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
    gw_status status = gw_check_tensor(tensor, __func__);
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

gw_status gw_set_stream(gw_tensor *tensor, void *stream)
{
    gw_status status = gw_check_tensor(tensor, __func__);
    if (!status && tensor)
        tensor->stream = stream;
    return status;
}
