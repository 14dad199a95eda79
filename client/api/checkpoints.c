#include "client/api/checkpoints.h"

#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/requests.h"
#include "common/config/typed.h"

gw_status gw_end_iteration(gw_client *client)
{
    gw_status status = gw_check_client(client, __func__);
    return status ? status
                  : gw_request_run(gw_request_new(client, GW_OP_END_ITERATION, NULL), NULL);
}

gw_status gw_set_unsaved(gw_client *client, const char *what)
{
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    if (what && !*what)
        return gw_refuse(GW_ERR_INVALID, "unsaved state needs a name, by which to report its loss");
    gw_request *request = gw_request_new(client, GW_OP_SET_UNSAVED, NULL);
    if (request)
        request->op.text = what;
    return gw_request_run(request, NULL);
}

gw_status gw_save_wanted(gw_client *client, bool *wanted)
{
    uint64_t answer = 0;
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    gw_request *request = gw_request_new(client, GW_OP_SAVE_WANTED, NULL);
    if (!request)
        return GW_ERR_LIMIT;
    gw_request_run_inline(request);
    status = gw_request_end(request, &answer);
    *wanted = answer;
    return status;
}

static gw_status start_checkpoint(gw_client *client, const char *directory, gw_request **out,
                                  const char *call)
{
    gw_status status = gw_check_client(client, call);
    char path[PATH_MAX] = "";
    gw_error err;
    if (status)
        return status;
    if (directory && gw_typed_directory(directory, path, &err))
        return gw_raise(&err);
    gw_request *request = gw_request_new(client, GW_OP_SAVE, NULL);
    if (!request)
        return GW_ERR_LIMIT;
    sem_t taken;
    sem_init(&taken, 0, 0);
    request->snapshot_taken = &taken;
    request->op.text = path; /* it is sent before the snapshot is taken */
    gw_request_post(request);
    gw_client_await(client, &taken);
    sem_destroy(&taken);
    *out = request;
    return GW_OK;
}

gw_status gw_checkpoint_start(gw_client *client, const char *directory, gw_request **request)
{
    if (!request)
        return gw_refuse(GW_ERR_INVALID, "gw_checkpoint_start needs a place for the request");
    *request = NULL;
    return start_checkpoint(client, directory, request, __func__);
}

gw_status gw_checkpoint(gw_client *client, const char *directory)
{
    gw_request *request = NULL;
    gw_status status = start_checkpoint(client, directory, &request, __func__);
    return request ? gw_request_end(request, NULL) : status;
}

gw_status gw_attach(gw_client *client, const void *state, size_t bytes)
{
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    if (bytes && !state)
        return gw_refuse(GW_ERR_INVALID, "gw_attach needs the state, not NULL");
    if (bytes > GW_MAX_ATTACHED)
        return gw_refuse(GW_ERR_LIMIT, "attached state may have at most %d bytes, and this has %zu",
                         GW_MAX_ATTACHED, bytes);
    gw_request *request = gw_request_new(client, GW_OP_ATTACH, NULL);
    if (request) {
        request->op.in.data = (void *)state;
        request->op.number = bytes;
    }
    return gw_request_run(request, NULL);
}

gw_status gw_attached(gw_client *client, void *state, size_t capacity, size_t *bytes)
{
    if (!bytes || (capacity && !state))
        return gw_refuse(GW_ERR_INVALID,
                         "gw_attached needs a place for the state and for its size");
    *bytes = 0;
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    const gw_buf *inherited = &client->trainer.inherited; /* fixed since gw_connect() returned */
    *bytes = inherited->size;
    if (inherited->failed)
        return gw_refuse(GW_ERR_LIMIT, "out of memory for the attached state");
    if (inherited->size > capacity)
        return gw_refuse(GW_ERR_LIMIT, "the attached state has %zu bytes, and the buffer %zu",
                         inherited->size, capacity);
    if (inherited->size)
        memcpy(state, inherited->data, inherited->size);
    return GW_OK;
}
