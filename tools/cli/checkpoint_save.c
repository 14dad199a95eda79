/* `gradwire checkpoint save` */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/config/typed.h"
#include "common/transport/query.h"
#include "tools/cli/arguments.h"

static const gw_usage usage = {
    "checkpoint save",
    "usage: gradwire checkpoint save --coordinator ADDRESS [DIRECTORY]\n\n"
    "Has a running job save a checkpoint under DIRECTORY, or under its checkpoint_dir, and prints\n"
    "the checkpoint's path once it is committed. The path is on the servers' file system.\n",
    GW_FOR_OPERATOR, NULL, GW_OPTIONAL_OPERAND};

int gw_cmd_checkpoint_save(int argc, char **argv)
{
    gw_arguments arguments;
    char directory[PATH_MAX] = "", *path = NULL;
    gw_error err;
    if (!gw_arguments_read(&arguments, &usage, argc, argv))
        return arguments.exit_status;
    if ((*arguments.operands && gw_typed_directory(*arguments.operands, directory, &err)) ||
        gw_inquire(&arguments.settings, &(gw_msg){.type = GW_MSG_SAVE, .save.text = directory},
                   &path, &err))
        return gw_failure(&arguments, &err);
    gw_print_line(stdout, "%s", path);
    free(path);
    return GW_EXIT_OK;
}
