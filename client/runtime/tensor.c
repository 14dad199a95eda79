#include "client/runtime/tensor.h"

#include <stdlib.h>

#include "client/runtime/client.h"
#include "client/runtime/errors.h"

gw_tensor *gw_tensor_new(gw_client *client, const gw_spec *spec)
{
    gw_tensor *tensor = malloc(sizeof *tensor);
    char *name = tensor ? strdup(spec->name) : NULL;
    if (!name) {
        free(tensor);
        gw_set_last_error("out of memory for a tensor");
        return NULL;
    }
    *tensor = (gw_tensor){.handle.spec = *spec, .client = client, .options = spec->options};
    tensor->handle.spec.name = name;
    pthread_mutex_lock(&client->lock);
    gw_list_add(&client->tensors, &tensor->link);
    pthread_mutex_unlock(&client->lock);
    return tensor;
}

void gw_tensor_free(gw_tensor *tensor)
{
    pthread_mutex_lock(&tensor->client->lock);
    gw_list_remove(&tensor->link);
    pthread_mutex_unlock(&tensor->client->lock);
    free((char *)tensor->handle.spec.name);
    free(tensor);
}

static gw_status refuse(const gw_tensor *tensor, const gw_error *err)
{
    return gw_refuse(err->status, "'%s': %s", tensor->handle.spec.name, err->text);
}

gw_status gw_tensor_find_devices(gw_tensor *tensor, const void *in, const void *out, size_t bytes,
                                 gw_device_request **found)
{
    gw_device_pool *pool = &tensor->client->devices.pool;
    gw_error err;
    if (gw_device_request_new(pool, tensor->stream, in, out, bytes, found, &err))
        return refuse(tensor, &err);
    return GW_OK;
}

static gw_status copy(gw_tensor *tensor, gw_direction direction, void *to, const void *from,
                      size_t bytes)
{
    gw_device_pool *pool = &tensor->client->devices.pool;
    gw_error err;
    if (gw_device_copy_now(pool, tensor->stream, direction, to, from, bytes, &err))
        return refuse(tensor, &err);
    return GW_OK;
}

gw_status gw_copy_from_user(gw_tensor *tensor, void *to, const void *from, size_t bytes)
{
    return copy(tensor, GW_TO_HOST, to, from, bytes);
}

gw_status gw_copy_to_user(gw_tensor *tensor, void *to, const void *from, size_t bytes)
{
    return copy(tensor, GW_TO_DEVICE, to, from, bytes);
}
