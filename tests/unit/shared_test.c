#include "common/os/shared.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/os/fds.h"
#include "common/os/pages.h"
#include "tests/unit/check.h"

static gw_region map(gw_shared *shared, size_t bytes)
{
    gw_region region = {.bytes = bytes};
    CHECK(gw_shared_map(shared, &region));
    return region;
}

static char last_seen(gw_window *window, const gw_region *region)
{
    const char *seen = gw_window_at(window, region->offset, region->bytes);
    CHECK(region->shared && seen);
    return seen[region->bytes - 1];
}

static char *last(const gw_region *region)
{
    return (char *)region->base + region->bytes - 1;
}

static void a_reader_sees_writes_and_cannot_write(gw_shared *shared, gw_window *window)
{
    gw_region small = map(shared, 5), large = map(shared, 3 * GW_HUGE_PAGE + 1);
    *last(&small) = 1;
    *last(&large) = 2;
    CHECK(last_seen(window, &small) == 1 && last_seen(window, &large) == 2);
    CHECK(last_seen(window, &small) == 1);
    CHECK(mprotect((void *)window->base, 4096, PROT_READ | PROT_WRITE) != 0);
    CHECK(!gw_window_at(window, window->size, 1) && !gw_window_at(window, 1, UINT64_MAX));
    gw_shared_unmap(shared, &small);
    gw_region again = map(shared, 5);
    CHECK(again.offset == small.offset && *last(&again) == 0);
    gw_shared_unmap(shared, &again);
    gw_shared_unmap(shared, &large);
}

static void writes_of_a_child_stay_its_own(gw_shared *shared)
{
    gw_region region = map(shared, 100);
    int status;
    *last(&region) = 3;
    pid_t child = fork();
    if (!child)
        _exit((*last(&region))++);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 3);
    CHECK(*last(&region) == 3);
    gw_shared_unmap(shared, &region);
}

static void after_a_detach_the_reader_keeps_what_was_there(gw_shared *shared, gw_window *window)
{
    gw_region region = map(shared, 100);
    *last(&region) = 4;
    gw_shared_detach(shared);
    CHECK((*last(&region))++ == 4 && last_seen(window, &region) == 4);
    gw_shared_unmap(shared, &region);
    CHECK(last_seen(window, &region) == 4);
}

static void a_limit_on_file_sizes_gives_private_memory(void)
{
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * GW_HUGE_PAGE, 2 * GW_HUGE_PAGE}));
    gw_shared *shared = gw_shared_open();
    gw_region fits = map(shared, GW_HUGE_PAGE), beyond = map(shared, 2 * GW_HUGE_PAGE);
    CHECK(fits.shared && !beyond.shared && *last(&beyond) == 0);
    gw_shared_unmap(shared, &fits);
    gw_shared_unmap(shared, &beyond);
    gw_shared_close(shared);
}

int main(void)
{
    gw_shared *shared = gw_shared_open();
    gw_window window;
    int fd = gw_shared_export(shared);
    CHECK(gw_window_open(&window, fd));
    gw_fd_close(fd);
    a_reader_sees_writes_and_cannot_write(shared, &window);
    writes_of_a_child_stay_its_own(shared);
    after_a_detach_the_reader_keeps_what_was_there(shared, &window);
    gw_window_close(&window);
    gw_shared_close(shared);
    a_limit_on_file_sizes_gives_private_memory();
    return 0;
}
