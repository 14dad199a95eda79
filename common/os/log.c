#include "common/os/log.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/os/spool.h"

enum {
    LINE_BYTES = 4096, /* at most PIPE_BUF, so that processes' lines do not interleave */
    BACKLOG_BYTES = 1 << 20,
    WAITING_SHARE = 20 /* callers spend at most one part in this of their time on the reader */
};

#define LONGEST_WAIT (50 * GW_MS)
#define EXIT_PATIENCE (3 * GW_SECOND)

/* A line, with the logger that reports any lines that were dropped before it. */
typedef struct entry {
    gw_logger log;
    char line[LINE_BYTES];
} entry;

static gw_spool backlog;
static _Atomic gw_time
    patience_from; /* waiting time has been earned since then; see await_briefly() */

/* ---- Formats ---- */

static size_t as_text(char line[LINE_BYTES], const gw_logger *log, gw_log_level level,
                      struct timespec now, const char *message)
{
    static const char *const labels[] = {"", "error: ", "warning: ", "", "debug: "};
    struct tm local = {0};
    localtime_r(&now.tv_sec, &local);
    size_t length = (size_t)snprintf(line, LINE_BYTES, "%02d:%02d:%02d.%03ld gradwire %s: %s",
                                     local.tm_hour, local.tm_min, local.tm_sec,
                                     now.tv_nsec / 1000000, log->who, labels[level]);
    return length + gw_escape(line + length, LINE_BYTES - length, message);
}

static size_t as_json(char line[LINE_BYTES], const gw_logger *log, gw_log_level level,
                      struct timespec now, const char *message)
{
    static const char *const levels[] = {"off", "error", "warning", "info", "debug"};
    char second[32], host[HOST_NAME_MAX + 1] = "", safe_host[2 * sizeof host];
    struct tm utc = {0};
    gmtime_r(&now.tv_sec, &utc);
    strftime(second, sizeof second, "%FT%T", &utc);
    gethostname(host, sizeof host - 1);
    gw_escape_json(safe_host, sizeof safe_host, host);
    size_t length =
        (size_t)snprintf(line, LINE_BYTES,
                         "{\"time\":\"%s.%06ldZ\",\"level\":\"%s\",\"who\":\"%s\","
                         "\"host\":\"%s\",\"pid\":%d,\"message\":\"",
                         second, now.tv_nsec / 1000, levels[level], log->who, safe_host, getpid());
    length += gw_escape_json(line + length, LINE_BYTES - length - 2, message);
    line[length++] = '"';
    line[length++] = '}';
    return length;
}

static size_t format_line(char line[LINE_BYTES], const gw_logger *log, gw_log_level level,
                          const char *message)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length =
        (log->format == GW_LOG_JSON ? as_json : as_text)(line, log, level, now, message);
    line[length++] = '\n';
    return length;
}

/* ---- Writing ---- */

/* Standard error may be a closed pipe, which must not raise SIGPIPE, or be set not to block. */
static void write_line(const char *line, size_t length)
{
    sigset_t pipe_only, before;
    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
    for (size_t done = 0; done < length;) {
        ssize_t written = write(STDERR_FILENO, line + done, length - done);
        if (written > 0) {
            done += (size_t)written;
        } else if (written < 0 && (errno == EAGAIN || errno == EINTR)) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else {
            if (errno == EPIPE)
                sigtimedwait(&pipe_only, NULL, &(struct timespec){0});
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void write_entry(gw_spool *spool, const void *record, size_t bytes, uint64_t dropped)
{
    (void)spool;
    const entry *e = record;
    if (dropped) {
        char message[128], line[LINE_BYTES];
        snprintf(message, sizeof message,
                 "dropped %" PRIu64 " line%s of the log here: its reader did not keep up", dropped,
                 dropped == 1 ? "" : "s");
        write_line(line, format_line(line, &e->log, GW_LOG_WARNING, message));
    }
    write_line(e->line, bytes - offsetof(entry, line));
}

/* A forked child starts afresh too: the waiting lines and the thread are its parent's. */
static void reset_backlog(void)
{
    static char ring[BACKLOG_BYTES];
    gw_spool_init(&backlog, "gw-log", write_entry, ring, sizeof ring);
}

static void start_backlog(void)
{
    reset_backlog();
    pthread_atfork(NULL, NULL, reset_backlog);
}

static gw_spool *the_backlog(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_backlog);
    return &backlog;
}

/*
 * Waits a little for the line to be written, so that it comes before the program's next output or
 * its crash. Callers may wait only one part in WAITING_SHARE of the time that passes, so a slow
 * reader costs little however many lines there are.
 */
static void await_briefly(void)
{
    gw_time start = gw_clock(), from = patience_from;
    if (from > start)
        return;
    gw_time earned = GW_MIN(start - from, LONGEST_WAIT * WAITING_SHARE);
    gw_log_flush(earned / WAITING_SHARE);
    gw_time waited = gw_clock() - start;
    patience_from = start - earned + GW_MIN(waited, LONGEST_WAIT) * WAITING_SHARE;
}

/* Whether standard error can block, as a pipe, a socket or a terminal can. */
static bool has_reader(void)
{
    struct stat about;
    return !fstat(STDERR_FILENO, &about) && !S_ISREG(about.st_mode);
}

void gw_log(const gw_logger *log, gw_log_level level, const char *format, ...)
{
    if (level > log->level)
        return;

    char message[GW_ERROR_BYTES + 512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    entry e = {.log = *log};
    size_t length = format_line(e.line, log, level, message);
    if (has_reader()) {
        gw_spool_put(the_backlog(), &e, offsetof(entry, line) + length);
        await_briefly();
    } else {
        write_line(e.line, length);
    }
}

void gw_log_bad_message(const gw_logger *log, gw_log_level level, const char *peer, uint32_t type)
{
    gw_log(log, level, "hung up on %s: a message of type %u broke the protocol", peer, type);
}

bool gw_log_flush(gw_time patience)
{
    return gw_spool_flush(the_backlog(), patience);
}

/* This runs after the program's own exit handlers, which may close a client and so log. */
__attribute__((destructor)) static void flush_at_exit(void)
{
    gw_log_flush(EXIT_PATIENCE);
}
