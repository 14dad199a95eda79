#include "client/api/arrays.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/device/request.h"
#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/memory.h"
#include "client/runtime/requests.h"
#include "client/runtime/tensor.h"
#include "common/math/recast.h"

/*
 * The request gets a temporary tensor, which carries the name and the stream to the event loop, and
 * the type and shape back.
 */
static gw_status call(gw_client *client, gw_array_verb verb, gw_spec *array, gw_array_buffer buffer,
                      const char *target)
{
    gw_tensor base = {.handle.spec = *array, .client = client, .stream = buffer.stream};
    const gw_spec *spec = &base.handle.spec;
    bool puts = verb == GW_ARRAY_PUT;
    gw_device_request *on_device;
    gw_error err;
    gw_status status = gw_check_client(client, "a call on a stored array");
    if (status)
        return status;
    gw_spec_set_stored(&base.handle.spec);
    if (gw_spec_check(spec, &err) || (target && gw_name_check(target, &err)))
        return gw_refuse(err.status, "cannot use '%.200s': %s", spec->name ? spec->name : "",
                         err.text);
    if (puts && buffer.bytes != gw_spec_bytes(spec))
        return gw_refuse(GW_ERR_INVALID,
                         "the data for '%s' has %zu bytes, and its type and shape need %" PRIu64,
                         spec->name, buffer.bytes, gw_spec_bytes(spec));
    if ((status = gw_tensor_find_devices(&base, puts ? buffer.data : NULL,
                                         puts ? NULL : buffer.data, buffer.bytes, &on_device)))
        return status;
    gw_request *request = gw_request_new(client, GW_OP_BY_NAME, &base);
    if (!request) {
        gw_device_request_cancel(on_device);
        return GW_ERR_LIMIT;
    }
    request->op.plane = verb;
    request->op.text = target;
    request->op.number = buffer.bytes;
    pthread_mutex_lock(&client->lock);
    *(puts ? &request->op.in : &request->op.out) =
        gw_memory_borrow(client, buffer.data, buffer.bytes, request->pinned);
    pthread_mutex_unlock(&client->lock);
    gw_request_set_devices(request, on_device);
    status = gw_request_run(request, NULL);
    *array = *spec;
    return status;
}

gw_status gw_array_put(gw_client *client, const gw_spec *array, gw_array_buffer from)
{
    gw_spec spec = *array;
    return call(client, GW_ARRAY_PUT, &spec, from, NULL);
}

gw_status gw_array_describe(gw_client *client, gw_spec *array)
{
    *array = (gw_spec){.name = array->name};
    return call(client, GW_ARRAY_DESCRIBE, array, (gw_array_buffer){0}, NULL);
}

gw_status gw_array_get(gw_client *client, gw_spec *array, gw_array_buffer to)
{
    *array = (gw_spec){.name = array->name};
    return call(client, GW_ARRAY_GET, array, to, NULL);
}

gw_status gw_array_alias(gw_client *client, const char *name, const char *target)
{
    return call(client, GW_ARRAY_ALIAS, &(gw_spec){.name = name}, (gw_array_buffer){0},
                target ? target : "");
}

gw_status gw_array_remove(gw_client *client, const char *name)
{
    return call(client, GW_ARRAY_REMOVE, &(gw_spec){.name = name}, (gw_array_buffer){0}, NULL);
}

/* ---- A declaration that takes an array over ---- */

static gw_status no_memory(const gw_spec *array)
{
    return gw_refuse(GW_ERR_LIMIT, "out of memory for a copy of the stored array '%s'",
                     array->name);
}

/*
 * The array's type changes between the two calls if another rank completes the takeover just then.
 */
static gw_status read_whole(gw_client *client, gw_spec *array, void **data)
{
    gw_status status = gw_array_describe(client, array);
    for (bool again = !status; again; again = status == GW_ERR_MISMATCH) {
        free(*data);
        if (!(*data = malloc(gw_spec_bytes(array) + 1)))
            return no_memory(array);
        status = gw_array_get(client, array, (gw_array_buffer){*data, gw_spec_bytes(array), NULL});
    }
    return status;
}

static gw_status offer(gw_tensor *tensor, gw_plane plane, void *values)
{
    gw_request *request = gw_request_new(tensor->client, GW_OP_INIT, tensor);
    if (request) {
        request->op.plane = plane;
        request->op.in.data = values;
        request->op.exact = request->op.only_offers = true;
    }
    return gw_request_run(request, NULL);
}

/* A 16-bit tensor's master copy keeps the array's precision, and the engines round the values. */
static gw_status convert_and_offer(gw_tensor *tensor, const gw_spec *array, const void *data)
{
    const gw_spec *spec = &tensor->handle.spec;
    gw_plane plane = gw_plane_name(spec, GW_PLANE_MASTER) ? GW_PLANE_MASTER : GW_PLANE_VALUES;
    gw_stored_floats from = {"the stored arrays",   spec->name, array->dtype, data, 0,
                             gw_spec_elements(spec)};
    gw_error err;
    void *values = malloc(from.count * sizeof(float) + 1);
    if (!values)
        return no_memory(array);
    bool fits = !gw_convert(&from, (gw_dtype)spec->dtype, values, &err) &&
                (plane == GW_PLANE_VALUES || !gw_convert(&from, GW_F32, values, &err));
    gw_status status = fits ? offer(tensor, plane, values) : gw_raise(&err);
    free(values);
    return status;
}

gw_status gw_array_adopt(gw_tensor *tensor)
{
    const gw_spec *spec = &tensor->handle.spec;
    gw_spec array = {.name = spec->name};
    void *data = NULL;
    gw_status status = read_whole(tensor->client, &array, &data);
    if (!status && !gw_spec_converts(&array, spec))
        status = gw_refuse(GW_ERR_MISMATCH,
                           "what '%s' stands for changed its type or shape while it was declared",
                           spec->name);
    if (!status)
        status = array.dtype == spec->dtype ? offer(tensor, GW_PLANE_VALUES, data)
                                            : convert_and_offer(tensor, &array, data);
    free(data);
    return status;
}
