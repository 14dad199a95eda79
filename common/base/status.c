#include "common/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void gw_error_set(gw_error *err, gw_status status, const char *format, ...)
{
    char text[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    err->status = status;
    err->fix_at = 0;
    memcpy(err->text, text, strlen(text) + 1);
}

#define BEFORE_FIX "; "

void gw_error_set_with_fix(gw_error *err, gw_status status, const char *fix, const char *format,
                           ...)
{
    char cause[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    gw_error_set(err, status, "%s%s%s", cause, fix ? BEFORE_FIX : "", fix ? fix : "");
    err->fix_at = fix ? (unsigned)(strlen(cause) + strlen(BEFORE_FIX)) : 0;
}

/* A long cause leaves no room for the fix. */
const char *gw_error_fix(const gw_error *err)
{
    return err->fix_at && err->fix_at < strlen(err->text) ? err->text + err->fix_at : NULL;
}

int gw_error_cause_length(const gw_error *err)
{
    return (int)(gw_error_fix(err) ? err->fix_at - strlen(BEFORE_FIX) : strlen(err->text));
}

const char *gw_status_text(gw_status status)
{
#define NAME(constant) [constant] = #constant
    static const char *const names[GW_STATUS_COUNT] = {
        NAME(GW_OK),
        NAME(GW_ERR_INVALID),
        NAME(GW_ERR_MISMATCH),
        NAME(GW_ERR_NONFINITE),
        NAME(GW_ERR_LATE),
        NAME(GW_ERR_NO_VALUES),
        NAME(GW_ERR_LIMIT),
        NAME(GW_ERR_TIMEOUT),
        NAME(GW_ERR_REFUSED),
        NAME(GW_ERR_TRANSPORT),
        NAME(GW_ERR_JOB),
        NAME(GW_ERR_EVICTED),
        NAME(GW_ERR_STORAGE),
        NAME(GW_ERR_FORKED),
        NAME(GW_ERR_BUSY),
        NAME(GW_ERR_SYSTEM),
        NAME(GW_ERR_INTERRUPTED),
        NAME(GW_ERR_DEVICE),
        NAME(GW_ERR_QUORUM),
        NAME(GW_ERR_OVERFLOW),
    };
#undef NAME
    return (unsigned)status < GW_STATUS_COUNT ? names[status] : "unknown status";
}

const char *gw_errno_text(int code)
{
    static _Thread_local char text[128];
    return strerror_r(code, text, sizeof text);
}
