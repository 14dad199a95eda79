/*
 * All processes of a host append to one file, whose array is never closed, as the format allows.
 * Each write is one whole page of whole events, so neither a kill nor a full disk cuts one short.
 * A spool's thread makes the writes, so that a stalled disk holds up no step.
 */
#include "common/os/timeline.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/os/fds.h"
#include "common/os/identity.h"
#include "common/os/spool.h"

enum { PAGE = 4096, MAX_EVENT = 512, MAX_NAME = 256, MAX_FILE = 256 << 20, BACKLOG = 8 << 20 };
#define PATIENCE (500 * GW_MS)
#define CLOSING_PATIENCE (3 * GW_SECOND)

struct gw_timeline {
    gw_logger log;
    int fd;
    _Atomic bool stopped;
    uint32_t pid, thread;
    gw_time oldest;
    size_t used;
    char page[PAGE];
    char path[PATH_MAX];
    gw_spool spool;
    char backlog[BACKLOG];
};

static bool write_page(int fd, const void *page)
{
    errno = ENOSPC; /* which a short write does not set */
    return write(fd, page, PAGE) == PAGE;
}

static void write_out(gw_spool *spool, const void *page, size_t bytes, uint64_t dropped)
{
    gw_timeline *t = GW_OWNER(spool, gw_timeline, spool);
    struct stat file;
    if (t->stopped)
        return;
    if (dropped)
        gw_log(&t->log, GW_LOG_WARNING,
               "the timeline %s lacks %s of events: its disk did not keep up", t->path,
               gw_size_text(dropped * bytes).text);
    bool full = fstat(t->fd, &file) == 0 && file.st_size >= MAX_FILE;
    if (!full && write_page(t->fd, page))
        return;
    gw_log(&t->log, GW_LOG_WARNING, "the timeline %s ends here: %s", t->path,
           full ? "it has 256 MiB; name a new directory for a new one" : gw_errno_text(errno));
    t->stopped = true;
}

static void flush(gw_timeline *t)
{
    if (t->used && !t->stopped) {
        memset(t->page + t->used, ' ', PAGE - t->used);
        gw_spool_put(&t->spool, t->page, PAGE);
    }
    t->used = 0;
}

static void add(gw_timeline *t, const char *format, ...) GW_PRINTF(2, 3);
static void add(gw_timeline *t, const char *format, ...)
{
    char event[MAX_EVENT];
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(event, sizeof event, format, args);
    va_end(args);
    if (length >= sizeof event)
        return;
    if (t->used + length > PAGE)
        flush(t);
    if (!t->used)
        t->oldest = gw_clock();
    memcpy(t->page + t->used, event, length);
    t->used += length;
}

static void add_name(gw_timeline *t, const char *kind, const char *name)
{
    char escaped[MAX_NAME];
    gw_escape_json(escaped, sizeof escaped, name);
    add(t,
        "{\"ph\":\"M\",\"pid\":%u,\"tid\":%u,\"name\":\"%s_name\",\"args\":{\"name\":\"%s\"}},\n",
        t->pid, t->thread, kind, escaped);
}

/*
 * Creates the file under a draft name and then links it, so that no process can append before the
 * opening bracket is there.
 */
static bool create(gw_timeline *t, uint64_t unique)
{
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%" PRIx64, t->path, unique);
    gw_fds_lock();
    int fd = gw_fds_unlock(open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (fd < 0)
        return false;
    memcpy(t->page, "[\n", 2);
    memset(t->page + 2, ' ', PAGE - 2);
    bool made = write_page(fd, t->page) && (link(draft, t->path) == 0 || errno == EEXIST);
    int code = errno;
    gw_fd_close(fd);
    unlink(draft);
    errno = code;
    return made;
}

/* A host may be called anything, so other bytes than a DNS name's are spelled as in a URL. */
static void name_file(char path[PATH_MAX], const char *directory, const char *host)
{
    snprintf(path, PATH_MAX, "%s/%s", directory, *host ? "" : "unknown");
    for (const char *at = host; *at; at++) {
        bool plain = strchr(GW_HOST_CHARACTERS, *at) && (at > host || !strchr(".-", *at));
        gw_append(path, PATH_MAX, plain ? "%c" : "%%%02X", (unsigned char)*at);
    }
    gw_append(path, PATH_MAX, ".json");
}

static bool open_file(gw_timeline *t, const char *directory, const gw_identity *identity)
{
    name_file(t->path, directory, identity->host);
    if ((mkdir(directory, 0777) && errno != EEXIST) || !create(t, identity->process))
        return false;
    gw_fds_lock();
    t->fd = gw_fds_unlock(open(t->path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC));
    return t->fd >= 0;
}

gw_status gw_timeline_open(const char *directory, const gw_logger *log, gw_timeline **out,
                           gw_error *err)
{
    gw_identity identity;
    *out = NULL;
    if (!*directory)
        return GW_OK;
    if (gw_identity_make(&identity, err))
        return err->status;
    gw_timeline *t = calloc(1, sizeof *t);
    if (!t || !open_file(t, directory, &identity)) {
        gw_error_set(err, GW_ERR_STORAGE,
                     "cannot write a timeline in %s: %s; give timeline a directory that this "
                     "process may write to",
                     directory, gw_errno_text(errno));
        free(t);
        return GW_ERR_STORAGE;
    }
    t->log = *log;
    gw_spool_init(&t->spool, "gw-timeline", write_out, t->backlog, sizeof t->backlog);
    t->pid = identity.pid;
    add_name(t, "process", log->who);
    *out = t;
    return GW_OK;
}

static void release(gw_spool *spool)
{
    gw_timeline *t = GW_OWNER(spool, gw_timeline, spool);
    gw_fd_close(t->fd);
    free(t);
}

void gw_timeline_close(gw_timeline *t)
{
    if (!t)
        return;
    flush(t);
    if (!gw_spool_flush(&t->spool, CLOSING_PATIENCE))
        gw_log(&t->log, GW_LOG_WARNING, "the timeline %s lacks its end: its disk has stalled",
               t->path);
    gw_spool_close(&t->spool, release);
}

void gw_timeline_tick(gw_timeline *t)
{
    if (t && t->used && gw_clock() - t->oldest >= PATIENCE)
        flush(t);
}

static double microseconds(gw_time time)
{
    return (double)time / 1000;
}

void gw_timeline_work(gw_timeline *t, const char *what, gw_time start, gw_time end,
                      uint64_t elements)
{
    if (!t || t->stopped)
        return;
    if (!t->thread) {
        char name[16] = "";
        t->thread = (uint32_t)gettid();
        pthread_getname_np(pthread_self(), name, sizeof name);
        add_name(t, "thread", name);
    }
    add(t,
        "{\"ph\":\"X\",\"pid\":%u,\"tid\":%u,\"ts\":%.3f,\"dur\":%.3f,\"name\":\"%s\","
        "\"args\":{\"elements\":%" PRIu64 "}},\n",
        t->pid, t->thread, microseconds(start), microseconds(end - start), what, elements);
}

static void add_request(gw_timeline *t, char phase, const void *id, const char *what,
                        const char *tensor, const char *rest)
{
    char name[MAX_NAME];
    gw_escape_json(name, sizeof name, tensor ? tensor : "");
    add(t,
        "{\"ph\":\"%c\",\"pid\":%u,\"tid\":%u,\"ts\":%.3f,\"cat\":\"request\","
        "\"id2\":{\"local\":\"%p\"},\"name\":\"%s%s%s\"%s},\n",
        phase, t->pid, t->pid, microseconds(gw_clock()), id, what, *name ? " " : "", name, rest);
}

void gw_timeline_begin(gw_timeline *t, const void *id, const char *what, const char *tensor)
{
    if (t && !t->stopped)
        add_request(t, 'b', id, what, tensor, "");
}

void gw_timeline_end(gw_timeline *t, const void *id, const char *what, const char *tensor,
                     gw_status status)
{
    if (!t || t->stopped)
        return;
    char rest[96] = "";
    if (status)
        gw_append(rest, sizeof rest, ",\"args\":{\"error\":\"%.64s\"}", gw_status_text(status));
    add_request(t, 'e', id, what, tensor, rest);
}
