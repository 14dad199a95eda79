/* `gradwire doctor` */
#include "tools/cli/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/list.h"
#include "common/text.h"
#include "tools/cli/arguments.h"

static const struct {
    const char *name;
    void (*run)(gw_exam *exam);
} checks[] = {
    {"rdma", gw_check_rdma},     {"locked-memory", gw_check_locked_memory}, {"cuda", gw_check_cuda},
    {"ascend", gw_check_ascend}, {"device-path", gw_check_device_paths},    {"job", gw_check_job},
};

static const gw_usage usage = {
    "doctor",
    "usage: gradwire doctor [--json] [--coordinator ADDRESS] [SETTINGS]\n\n"
    "Checks what a trainer with these settings would get on this host, and says how to get more.\n"
    "With a coordinator, also shows what each trainer of that job got. Exits 1 if a check fails.\n",
    GW_FOR_OPERATOR | GW_FOR_TRAINER, "--json", GW_NO_OPERANDS};

static json_t *escaped(const char *text)
{
    char safe[2 * GW_ERROR_BYTES];
    if (!text)
        return json_null();
    gw_escape(safe, sizeof safe, text);
    return json_string(safe);
}

void gw_find(gw_exam *exam, gw_grade grade, const char *fix, const char *format, ...)
{
    static const char *const grades[] = {"ok", "note", "warning", "failed"};
    char text[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    exam->failed |= grade == GW_GRADE_FAILED;
    json_array_append_new(exam->findings,
                          json_pack("{s:s, s:s, s:o, s:o}", "check", exam->check, "result",
                                    grades[grade], "finding", escaped(text), "fix", escaped(fix)));
}

void gw_find_error(gw_exam *exam, gw_grade grade, const char *prefix, const char *text)
{
    const char *fix = strstr(text, "; ");
    gw_find(exam, grade, fix ? fix + 2 : NULL, "%s%.*s", prefix,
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

int gw_cmd_doctor(int argc, char **argv)
{
    gw_arguments arguments;
    const json_t *finding;
    size_t i;
    if (!gw_arguments_read(&arguments, &usage, argc, argv))
        return arguments.exit_status;
    gw_exam exam = {.settings = &arguments.settings, .findings = json_array()};
    for (i = 0; i < GW_LENGTH(checks); i++) {
        exam.check = checks[i].name;
        checks[i].run(&exam);
    }
    json_t *report = json_pack("{s:b, s:o}", "ok", !exam.failed, "checks", exam.findings);
    if (!report)
        return gw_failure(&arguments, &(gw_error){GW_ERR_LIMIT, "out of memory"});
    if (arguments.flag) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        json_array_foreach (exam.findings, i, finding)
            print_finding(finding);
    }
    json_decref(report);
    return exam.failed ? GW_EXIT_FAILED : GW_EXIT_OK;
}
