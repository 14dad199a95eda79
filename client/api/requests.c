#include "client/api/requests.h"

#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/requests.h"
#include "client/runtime/semaphore.h"

gw_status gw_wait(gw_request *request)
{
    gw_status status = gw_check_client(request ? request->client : NULL, __func__);
    return status || !request ? status : gw_request_end(request, NULL);
}

static gw_status wait_for(gw_request *request, double seconds, bool *done, const char *call)
{
    if (!request || !done)
        return gw_refuse(GW_ERR_INVALID,
                         "%s needs a request, and a place to say whether it is done", call);
    *done = false;
    gw_status status = gw_check_client(request->client, call);
    if (status)
        return status;
    if (!(seconds >= 0))
        return gw_refuse(GW_ERR_INVALID, "%s cannot wait for %g seconds", call, seconds);
    request->op.awaited = true;
    *done = sem_trywait(&request->ended) == 0 ||
            (seconds > 0 &&
             gw_semaphore_wait(&request->ended, (gw_time)(GW_MIN(seconds, 1e9) * GW_SECOND)));
    return *done ? gw_request_collect(request) : GW_OK;
}

gw_status gw_wait_for(gw_request *request, double seconds, bool *done)
{
    return wait_for(request, seconds, done, __func__);
}

gw_status gw_test(gw_request *request, bool *done)
{
    return wait_for(request, 0, done, __func__);
}

void gw_request_mark_blocked(gw_request *request)
{
    request->op.blocked = true;
}
