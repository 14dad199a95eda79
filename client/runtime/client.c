#include "client/runtime/client.h"

#include "client/runtime/errors.h"
#include "common/os/fds.h"

gw_status gw_check_client(const gw_client *client, const char *call)
{
    if (!client)
        return gw_refuse(GW_ERR_INVALID, "%s was given a NULL handle", call);
    if (client->fork_depth != gw_fork_depth())
        return gw_refuse(
            GW_ERR_FORKED,
            "%s was called in a forked child; only the process that connected can use its client",
            call);
    return GW_OK;
}
