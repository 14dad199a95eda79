/* The build runs this program to print each man page and completion script. It is not installed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/command.h"
#include "tools/manual/completion.h"
#include "tools/manual/interface.h"
#include "tools/manual/pages.h"

static FILE *open_input(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        perror(path);
        exit(GW_EXIT_FAILED);
    }
    return file;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "commands") == 0) {
        gw_manual_commands(stdout);
    } else if (argc == 2 && strcmp(argv[1], "settings") == 0) {
        gw_manual_settings(stdout);
    } else if (argc == 4 && strcmp(argv[1], "interface") == 0) {
        gw_manual_interface(stdout, open_input(argv[2]), open_input(argv[3]));
    } else if (argc == 3 && strcmp(argv[1], "completion") == 0) {
        gw_manual_completion(stdout, open_input(argv[2]));
    } else {
        fputs("usage: print_manual commands | settings | interface GRADWIRE_H TYPES_H | "
              "completion SCRIPT\n",
              stderr);
        return GW_EXIT_USAGE;
    }
    return fflush(stdout) || ferror(stdout) ? GW_EXIT_FAILED : GW_EXIT_OK;
}
