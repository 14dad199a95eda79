#include "client/api/job.h"

#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/requests.h"
#include "client/runtime/setup.h"

const char *gw_status_name(gw_status status)
{
    return gw_status_text(status);
}

const char *gw_version(void)
{
    return GW_VERSION;
}

/* ---- Joining and leaving ---- */

gw_status gw_connect(const char *settings, gw_client **client)
{
    if (!client)
        return gw_refuse(GW_ERR_INVALID, "gw_connect needs a place for the client");
    *client = NULL;
    return gw_client_open(settings, client);
}

static gw_status leave(gw_client *client, gw_op_kind kind, const char *reason)
{
    gw_status status = gw_client_leave(client, kind, reason);
    gw_client_stop(client);
    return status;
}

gw_status gw_close(gw_client *client)
{
    gw_status status = gw_check_client(client, __func__);
    return status ? status : leave(client, GW_OP_CLOSE, "");
}

/* The reason is often gw_last_error() itself, and the caller may print that afterwards. */
void gw_abort(gw_client *client, const char *reason)
{
    gw_error before, why;
    gw_error_set(&before, GW_OK, "%s", gw_last_error());
    gw_error_set(&why, GW_ERR_JOB, "%s", reason && *reason ? reason : "no reason given");
    if (!gw_check_client(client, __func__))
        leave(client, GW_OP_ABORT, why.text);
    gw_set_last_error("%s", before.text);
}

/* ---- The job ---- */

int gw_rank(const gw_client *client)
{
    return client ? (int)client->settings.rank : -1;
}

int gw_trainers(const gw_client *client)
{
    return client ? (int)gw_rank_count(&client->settings) : -1;
}

bool gw_is_initial(const gw_client *client)
{
    return client->trainer.initial;
}

const gw_logger *gw_client_log(const gw_client *client)
{
    return &client->log;
}

gw_status gw_barrier(gw_client *client)
{
    gw_status status = gw_check_client(client, __func__);
    return status ? status : gw_request_run(gw_request_new(client, GW_OP_BARRIER, NULL), NULL);
}

gw_status gw_all_reduce(gw_client *client, double *values, size_t count, gw_reduction reduction)
{
    gw_status status = gw_check_client(client, __func__);
    if (status)
        return status;
    if ((count && !values) || (unsigned)reduction > GW_REDUCE_MAX)
        return gw_refuse(GW_ERR_INVALID,
                         "gw_all_reduce needs the values, and one of the GW_REDUCE_ constants");
    if (count > GW_MAX_REDUCED)
        return gw_refuse(GW_ERR_LIMIT,
                         "an all-reduce takes at most %d numbers, and this has %zu; declare a "
                         "tensor with rule=average",
                         GW_MAX_REDUCED, count);
    gw_request *request = gw_request_new(client, GW_OP_BARRIER, NULL);
    if (request) {
        request->op.out.data = values;
        request->op.number = count;
        request->op.reduction = reduction;
    }
    return gw_request_run(request, NULL);
}
