#include "tools/doctor/doctor.h"

#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/config/arguments.h"
#include "common/config/typed.h"
#include "tools/doctor/devices.h"
#include "tools/doctor/host.h"
#include "tools/doctor/job.h"
#include "tools/doctor/listen.h"
#include "tools/doctor/names.h"
#include "tools/doctor/peer.h"
#include "tools/doctor/ports.h"
#include "tools/doctor/rdma.h"
#include "tools/doctor/settings.h"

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

typedef struct doctor_options {
    bool json;
} doctor_options;

static const gw_setting option_rows[] = {GW_BARE_OPTION(doctor_options, json, "Print JSON.")};

static void print_finding(const json_t *finding)
{
    const char *fix = json_string_value(json_object_get(finding, "fix"));
    printf("%-8s %-14s %s\n", json_string_value(json_object_get(finding, "result")),
           json_string_value(json_object_get(finding, "check")),
           json_string_value(json_object_get(finding, "finding")));
    if (fix)
        printf("%24sfix: %s\n", "", fix);
}

static int examine(const gw_arguments *arguments, bool json)
{
    gw_check_context context = {
        .settings = &arguments->settings, .peer = *arguments->operands, .findings = json_array()};
    size_t printed = 0;
    for (size_t i = 0; i < GW_LENGTH(checks); i++) {
        context.check = checks[i].name;
        checks[i].run(&context);
        while (!json && printed < json_array_size(context.findings))
            print_finding(json_array_get(context.findings, printed++));
        fflush(stdout);
    }
    json_t *report = json_pack("{s:b, s:o}", "ok", !context.failed, "checks", context.findings);
    if (!report)
        return gw_failure(arguments, &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory"});
    if (json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
        fflush(stdout);
    }
    json_decref(report);
    return context.failed ? GW_EXIT_FAILED : GW_EXIT_OK;
}

static int diagnose(const gw_command *command, int argc, char **argv)
{
    gw_arguments arguments;
    doctor_options options = {0};
    char text[GW_SETTING_TEXT];
    gw_address peer;
    gw_error err;
    if (!gw_arguments_read(&arguments, command, argc, argv, &options))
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
    int status = examine(&arguments, options.json);
    if (listens && gw_doctor_listen(&arguments.settings, &arguments.log, &err))
        return gw_failure(&arguments, &err);
    return status;
}

const gw_command gw_cmd_doctor = {
    .name = "doctor",
    .summary = "check this host, and say which paths trainers get",
    .synopses = {{"gradwire doctor [--json] [SETTINGS]", "check this host"},
                 {"gradwire doctor --listen ADDRESS", "and then answer other hosts, until Ctrl-C"},
                 {"gradwire doctor PEER", "and try each transport to one that listens"},
                 {"gradwire doctor --coordinator ADDRESS", "and to the servers of a running job"}},
    .about =
        "Checks what a job with these settings would get, and says how to get more. Exits 1 if\n"
        "a check fails.",
    .options = {option_rows, GW_LENGTH(option_rows)},
    .roles = GW_FOR_OPERATOR | GW_FOR_TRAINER | GW_FOR_SERVER | GW_FOR_COORDINATOR,
    .max_operands = 1,
    .run = diagnose,
};
