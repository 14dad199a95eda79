/* GW_ASSERT holds in every test build, although the usual build type defines NDEBUG. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/assert.h"
#include "tests/unit/check.h"

static int status_after_asserting(int value)
{
    int status;
    pid_t child = fork();
    if (!child) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        GW_ASSERT(value);
        _exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

int main(void)
{
    CHECK(status_after_asserting(1) == 0);
    int status = status_after_asserting(0);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    return 0;
}
