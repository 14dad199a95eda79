#include "tools/cli/scale.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/arguments.h"
#include "common/transport/query.h"

typedef struct scale_options {
    char drain[GW_SETTING_TEXT];
} scale_options;

static const gw_setting option_rows[] = {
    GW_LONG_OPTION(scale_options, drain, ADDRESS, NULL, "The server to empty.", .min = 0)};

static int scale(const gw_command *command, int argc, char **argv)
{
    gw_arguments arguments;
    scale_options options = {""};
    char *answer = NULL;
    gw_error err;
    if (!gw_arguments_read(&arguments, command, argc, argv, &options))
        return arguments.exit_status;
    if (!*options.drain)
        return gw_usage_error(&arguments, "name the server to empty, with --drain SERVER");
    if (gw_query(&arguments.settings,
                 &(gw_msg){.type = GW_MSG_DRAIN, .outcome.text = options.drain}, &answer, &err))
        return gw_failure(&arguments, &err);
    gw_print_line(stdout, "%s", answer);
    free(answer);
    return GW_EXIT_OK;
}

const gw_command gw_cmd_scale = {
    .name = "scale",
    .summary = "drain a server of a running job",
    .synopses = {{"gradwire scale --coordinator ADDRESS --drain SERVER", NULL}},
    .about =
        "Moves a server's partitions to the others while the job trains, and returns once that\n"
        "server has left. SERVER is its index or address, as `gradwire status` shows them. To\n"
        "add a server, start `gradwire server --coordinator ADDRESS`.",
    .options = {option_rows, GW_LENGTH(option_rows)},
    .roles = GW_FOR_OPERATOR,
    .run = scale,
};
