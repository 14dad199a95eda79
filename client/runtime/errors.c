/* The calling thread's last failure. */
#include "client/runtime/client.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/os/fds.h"

static _Thread_local char last_error[GW_ERROR_BYTES];

void gw_set_last_error(const char *format, ...)
{
    char text[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    gw_escape(last_error, sizeof last_error, text);
}

gw_status gw_raise(const gw_error *err)
{
    return gw_refuse(err->status, "%s", err->text);
}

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

const char *gw_last_error(void)
{
    return last_error;
}

const char *gw_status_name(gw_status status)
{
    return gw_status_text(status);
}

const char *gw_version(void)
{
    return GW_VERSION;
}
