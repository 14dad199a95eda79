/* `gradwire doctor` */
#include "tools/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/typed.h"
#include "tools/cli/arguments.h"

static const struct {
    const char *name;
    void (*run)(gw_check_context *context);
} checks[] = {
    {"settings", gw_check_settings},
    {"port", gw_check_ports},
    {"rdma", gw_check_rdma},
    {"locked-memory", gw_check_locked_memory},
    {"open-files", gw_check_open_files},
    {"huge-pages", gw_check_huge_pages},
    {"cuda", gw_check_cuda},
    {"ascend", gw_check_ascend},
    {"device-path", gw_check_device_paths},
    {"names", gw_check_names},
    {"peer", gw_check_peer},
    {"job", gw_check_job},
};

static const gw_usage usage = {
    "doctor",
    "usage: gradwire doctor [--json] [SETTINGS]     check this host\n"
    "       gradwire doctor --listen ADDRESS        and then answer other hosts, until Ctrl-C\n"
    "       gradwire doctor PEER                    and try each transport to one that listens\n"
    "       gradwire doctor --coordinator ADDRESS   and to the servers of a running job\n\n"
    "Checks what a job with these settings would get, and says how to get more. Exits 1 if a "
    "check\n"
    "fails.\n",
    GW_FOR_OPERATOR | GW_FOR_TRAINER | GW_FOR_SERVER | GW_FOR_COORDINATOR, "--json",
    GW_OPTIONAL_OPERAND};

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

void gw_find_error(gw_check_context *context, gw_grade grade, const char *prefix, const char *text)
{
    const char *fix = strstr(text, "; ");
    gw_find(context, grade, fix ? fix + 2 : NULL, "%s%.*s", prefix,
            (int)(fix ? (size_t)(fix - text) : strlen(text)), text);
}

static void print_finding(const json_t *finding)
{
    const char *fix = json_string_value(json_object_get(finding, "fix"));
    printf("%-8s %-14s %s\n", json_string_value(json_object_get(finding, "result")),
           json_string_value(json_object_get(finding, "check")),
           json_string_value(json_object_get(finding, "finding")));
    if (fix)
        printf("%24sfix: %s\n", "", fix);
}

static int examine(const gw_arguments *arguments)
{
    gw_check_context context = {
        .settings = &arguments->settings, .peer = *arguments->operands, .findings = json_array()};
    size_t printed = 0;
    for (size_t i = 0; i < GW_LENGTH(checks); i++) {
        context.check = checks[i].name;
        checks[i].run(&context);
        while (!arguments->flag && printed < json_array_size(context.findings))
            print_finding(json_array_get(context.findings, printed++));
        fflush(stdout);
    }
    json_t *report = json_pack("{s:b, s:o}", "ok", !context.failed, "checks", context.findings);
    if (!report)
        return gw_failure(arguments, &(gw_error){GW_ERR_LIMIT, "out of memory"});
    if (arguments->flag) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
        fflush(stdout);
    }
    json_decref(report);
    return context.failed ? GW_EXIT_FAILED : GW_EXIT_OK;
}

int gw_cmd_doctor(int argc, char **argv)
{
    gw_arguments arguments;
    char text[GW_SETTING_TEXT];
    gw_address peer;
    gw_error err;
    if (!gw_arguments_read(&arguments, &usage, argc, argv))
        return arguments.exit_status;
    if (*arguments.operands) {
        if (gw_typed_read(GW_TYPE_ADDRESS, "PEER", *arguments.operands, text, sizeof text, &err) ||
            gw_address_parse(text, &peer, &err))
            return gw_failure(&arguments, &err);
        *arguments.operands = text;
    }
    bool listens = gw_arguments_has_flag(&arguments, "listen");
    if (listens) /* before a driver starts a thread that would take the signal */
        gw_doctor_hold_signals();
    int status = examine(&arguments);
    if (listens && gw_doctor_listen(&arguments.settings, &arguments.log, &err))
        return gw_failure(&arguments, &err);
    return status;
}
