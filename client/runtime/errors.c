#include "client/runtime/errors.h"

#include <stdarg.h>
#include <stdio.h>

#include <gradwire.h>

#include "common/proto/wire.h"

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

const char *gw_last_error(void)
{
    return last_error;
}
