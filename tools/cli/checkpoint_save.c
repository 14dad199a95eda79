#include "tools/cli/checkpoint_save.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/config/arguments.h"
#include "common/config/typed.h"
#include "common/transport/query.h"

static int save(const gw_command *command, int argc, char **argv)
{
    gw_arguments arguments;
    char directory[PATH_MAX] = "", *path = NULL;
    gw_error err;
    if (!gw_arguments_read(&arguments, command, argc, argv, NULL))
        return arguments.exit_status;
    if ((*arguments.operands && gw_typed_directory(*arguments.operands, directory, &err)) ||
        gw_query(&arguments.settings, &(gw_msg){.type = GW_MSG_SAVE, .save.text = directory}, &path,
                 &err))
        return gw_failure(&arguments, &err);
    gw_print_line(stdout, "%s", path);
    free(path);
    return GW_EXIT_OK;
}

const gw_command gw_cmd_checkpoint_save = {
    .name = "checkpoint save",
    .summary = "have a running job save a checkpoint",
    .synopses = {{"gradwire checkpoint save --coordinator ADDRESS [DIRECTORY]", NULL}},
    .about = "Has a running job save a checkpoint under DIRECTORY, or under its checkpoint_dir,\n"
             "and prints the checkpoint's path once it is committed. The path is on the servers'\n"
             "file system.",
    .roles = GW_FOR_OPERATOR,
    .max_operands = 1,
    .run = save,
};
