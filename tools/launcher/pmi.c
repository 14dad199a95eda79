#include "tools/launcher/pmi.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { PATIENCE_MS = 30000, LINE_BYTES = 512 };

/* Sends one line to mpirun. Returns the socket, or -1. */
static int send_line(const char *line)
{
    const char *text = getenv("PMI_FD");
    char *end = NULL;
    long fd = text && *text ? strtol(text, &end, 10) : -1;
    if (fd < 0 || fd > INT_MAX || *end || send((int)fd, line, strlen(line), MSG_NOSIGNAL) < 0)
        return -1;
    return (int)fd;
}

/* Takes nothing past the line's end, since a trainer may read what follows. */
static bool read_line(int fd, char line[LINE_BYTES])
{
    struct pollfd ready = {fd, POLLIN, 0};
    for (size_t used = 0; used < LINE_BYTES - 1; used++) {
        if (poll(&ready, 1, PATIENCE_MS) != 1 || recv(fd, line + used, 1, 0) != 1)
            return false;
        line[used + 1] = '\0';
        if (line[used] == '\n')
            break;
    }
    return true;
}

/* Does not send PMI's cmd=init, which a trainer that calls MPI_Init must be the first to send. */
bool gw_pmi_ask_name(char *name, size_t size)
{
    static const char key[] = " kvsname=";
    char line[LINE_BYTES];
    int fd = send_line("cmd=get_my_kvsname\n");
    const char *found = fd >= 0 && read_line(fd, line) ? strstr(line, key) : NULL;
    if (found) {
        found += strlen(key);
        snprintf(name, size, "%.*s", (int)strcspn(found, " \n"), found);
    }
    return fd >= 0;
}

/*
 * After a trainer's MPI_Finalize, the launcher has closed its end. After a trainer's death, answers
 * to the trainer may come first.
 */
void gw_pmi_finalize(void)
{
    char line[LINE_BYTES];
    int fd = send_line("cmd=finalize\n");
    while (fd >= 0 && read_line(fd, line) && !strstr(line, "cmd=finalize_ack"))
        continue;
}
