/* The log and the timeline, while nothing takes what they write. A wait for that ends in SIGALRM.
 */
#include "common/os/log.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/os/timeline.h"
#include "tests/unit/check.h"

enum { LINES = 50000, LIMIT_SECONDS = 60 };

static const gw_logger logger = {GW_LOG_INFO, "test", GW_LOG_TEXT};

typedef struct child {
    pid_t pid;
    FILE *log;
} child;

/* Runs `body` with a pipe as its standard error, and returns when it has, without reading that. */
static child start(void (*body)(void), int flags)
{
    int log[2], done[2];
    CHECK(!pipe(log) && !pipe(done) && !fcntl(log[1], F_SETFL, flags));
    pid_t pid = fork();
    if (!pid) {
        alarm(LIMIT_SECONDS);
        dup2(log[1], STDERR_FILENO);
        close(log[0]);
        body();
        bool same_flags = (fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK) == flags;
        exit(write(done[1], "", 1) == 1 && same_flags ? 0 : 1);
    }
    close(log[1]);
    close(done[1]);
    CHECK(read(done[0], &(char){0}, 1) == 1);
    close(done[0]);
    return (child){pid, fdopen(log[0], "r")};
}

static void await_success(pid_t pid)
{
    int status;
    CHECK(waitpid(pid, &status, 0) == pid);
    CHECK_THAT(status == 0, "it ended with %#x", (unsigned)status);
}

static void flood(void)
{
    for (int i = 0; i < LINES; i++)
        gw_log(&logger, GW_LOG_INFO, "line %d", i);
}

static void check_every_line_is_there_or_counted(child c)
{
    char line[256];
    long next = 0, dropped = 0;
    bool last_was_line = false;
    while (fgets(line, sizeof line, c.log)) {
        const char *gap = strstr(line, "warning: dropped "), *number = strstr(line, "test: line ");
        long count = gap ? strtol(gap + strlen("warning: dropped "), NULL, 10) : 1;
        CHECK_THAT(gap || (number && strtol(number + strlen("test: line "), NULL, 10) == next),
                   "expected line %ld, and got %s", next, line);
        next += count;
        dropped += gap ? count : 0;
        last_was_line = !gap;
    }
    CHECK_THAT(next == LINES && dropped && last_was_line, "%ld lines, %ld dropped", next, dropped);
    fclose(c.log);
    await_success(c.pid);
}

static void flood_and_fork(void)
{
    flood();
    pid_t pid = fork();
    if (!pid)
        _exit(gw_log_flush(0) ? 0 : 1);
    await_success(pid);
}

static void a_reader_that_never_returns_lets_the_program_exit(void)
{
    child c = start(flood, 0);
    await_success(c.pid);
    fclose(c.log);
}

static void a_reader_that_leaves_raises_no_signal(void)
{
    child c = start(flood, 0);
    fclose(c.log);
    await_success(c.pid);
}

/* A pipe that nobody reads stands in for a disk that has stalled. */
static void record_to_a_stalled_file(void)
{
    char directory[] = "/tmp/gradwire-test-XXXXXX", path[PATH_MAX], host[HOST_NAME_MAX + 1] = "";
    gw_timeline *timeline;
    gw_error err;
    CHECK(mkdtemp(directory) && !gethostname(host, sizeof host - 1));
    snprintf(path, sizeof path, "%s/%s.json", directory, host);
    int reader = mkfifo(path, 0600) ? -1 : open(path, O_RDONLY | O_NONBLOCK);
    CHECK(reader >= 0 && !gw_timeline_open(directory, &logger, &timeline, &err));
    CHECK(!unlink(path) && !rmdir(directory));
    for (int i = 0; i < 4 * LINES; i++)
        gw_timeline_work(timeline, "update", 0, 1, 1);
    gw_timeline_close(timeline);
}

static void a_stalled_timeline_holds_nothing_up(void)
{
    char log[4096] = "";
    child c = start(record_to_a_stalled_file, 0);
    CHECK(fread(log, 1, sizeof log - 1, c.log) > 0);
    CHECK_HAS(log, "its disk has stalled");
    fclose(c.log);
    await_success(c.pid);
}

int main(void)
{
    check_every_line_is_there_or_counted(start(flood, 0));
    check_every_line_is_there_or_counted(start(flood, O_NONBLOCK));
    check_every_line_is_there_or_counted(start(flood_and_fork, 0));
    a_reader_that_never_returns_lets_the_program_exit();
    a_reader_that_leaves_raises_no_signal();
    a_stalled_timeline_holds_nothing_up();
    return 0;
}
