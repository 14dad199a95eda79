#include "common/log.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"

/* Standard error may be a closed pipe, and that must not raise SIGPIPE in the user's thread. */
static void write_quietly(const char *line, size_t length)
{
    sigset_t pipe_only, before;
    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
    if (write(STDERR_FILENO, line, length) < 0 && errno == EPIPE)
        sigtimedwait(&pipe_only, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void gw_log(const gw_logger *log, gw_log_level level, const char *format, ...)
{
    static const char *const labels[] = {"", "error: ", "warning: ", "", "debug: "};
    if (level > log->level)
        return;

    char message[GW_ERROR_BYTES + 512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    struct timespec now;
    struct tm local = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    localtime_r(&now.tv_sec, &local);

    char line[4096]; /* at most PIPE_BUF, so that processes' lines do not interleave */
    size_t length = (size_t)snprintf(line, sizeof line, "%02d:%02d:%02d.%03ld gradwire %s: %s",
                                     local.tm_hour, local.tm_min, local.tm_sec,
                                     now.tv_nsec / 1000000, log->who, labels[level]);
    length += gw_escape(line + length, sizeof line - length, message);
    line[length++] = '\n';
    write_quietly(line, length);
}
