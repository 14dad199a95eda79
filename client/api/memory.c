#include "client/api/memory.h"

#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/memory.h"

gw_status gw_alloc(gw_client *client, size_t bytes, void **buffer)
{
    if (!buffer)
        return gw_refuse(GW_ERR_INVALID, "gw_alloc needs a place for the buffer");
    *buffer = NULL;
    gw_status status = gw_check_client(client, __func__);
    return status ? status : gw_memory_add(client, buffer, bytes ? bytes : 1);
}

gw_status gw_alloc_lasting(gw_client *client, size_t bytes, void **buffer)
{
    gw_status status = gw_alloc(client, bytes, buffer);
    if (!status)
        gw_memory_make_lasting(client, *buffer);
    return status;
}

gw_status gw_free(gw_client *client, void *buffer)
{
    gw_status status = gw_check_client(client, __func__);
    return status || !buffer ? status : gw_memory_remove(client, buffer, true);
}

gw_status gw_register(gw_client *client, void *buffer, size_t bytes)
{
    if (!buffer || !bytes || bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return gw_refuse(GW_ERR_INVALID, "gw_register needs a buffer of at least one byte");
    gw_status status = gw_check_client(client, __func__);
    return status ? status : gw_memory_add(client, &buffer, bytes);
}

gw_status gw_unregister(gw_client *client, void *buffer)
{
    gw_status status = gw_check_client(client, __func__);
    return status ? status : gw_memory_remove(client, buffer, false);
}
