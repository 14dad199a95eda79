/* `gradwire scale` */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/config/typed.h"
#include "common/transport/query.h"
#include "tools/cli/arguments.h"

static const gw_usage usage = {
    "scale",
    "usage: gradwire scale --coordinator ADDRESS --drain SERVER\n\n"
    "Moves a server's partitions to the others while the job trains, and returns once that server\n"
    "has left. SERVER is its index or address, as `gradwire status` shows them. To add a server,\n"
    "start `gradwire server --coordinator ADDRESS`.\n",
    GW_FOR_OPERATOR, "--drain", GW_OPTIONAL_OPERAND};

int gw_cmd_scale(int argc, char **argv)
{
    gw_arguments arguments;
    char server[GW_SETTING_TEXT], *answer = NULL;
    gw_error err;
    if (!gw_arguments_read(&arguments, &usage, argc, argv))
        return arguments.exit_status;
    if (!arguments.flag || !*arguments.operands)
        return gw_usage_error(&arguments, "name the server to empty, with --drain SERVER");
    if (gw_typed_read(GW_TYPE_ADDRESS, usage.flag, *arguments.operands, server, sizeof server,
                      &err) ||
        gw_inquire(&arguments.settings, &(gw_msg){.type = GW_MSG_DRAIN, .outcome.text = server},
                   &answer, &err))
        return gw_failure(&arguments, &err);
    gw_print_line(stdout, "%s", answer);
    free(answer);
    return GW_EXIT_OK;
}
