#include "tools/doctor/check.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/base/text.h"

static json_t *escaped(const char *text)
{
    char safe[2 * GW_ERROR_BYTES];
    if (!text)
        return json_null();
    gw_escape(safe, sizeof safe, text);
    return json_string(safe);
}

void gw_find(gw_check_context *context, gw_grade grade, const char *fix, const char *format, ...)
{
    static const char *const grades[] = {"ok", "note", "warning", "failed"};
    char text[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    context->failed |= grade == GW_GRADE_FAILED;
    json_array_append_new(context->findings,
                          json_pack("{s:s, s:s, s:o, s:o}", "check", context->check, "result",
                                    grades[grade], "finding", escaped(text), "fix", escaped(fix)));
}

void gw_find_error(gw_check_context *context, gw_grade grade, const char *usual_fix,
                   const char *prefix, const gw_error *err)
{
    const char *fix = gw_error_fix(err);
    gw_find(context, grade, fix ? fix : usual_fix, "%s%.*s", prefix, gw_error_cause_length(err),
            err->text);
}
