/* One job at a time has a directory, for as long as one of its processes lives. */
#include <errno.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "server/checkpoint/lock.h"
#include "tests/unit/checkpoint_support.h"

static int flock_fails_with;

/* Takes the place of the C library's. */
int flock(int fd, int operation)
{
    errno = flock_fails_with;
    return errno ? -1 : (int)syscall(SYS_flock, fd, operation);
}

static void expect_holder(const char *directory, const char *holder)
{
    gw_ckpt_lock lock = {0};
    CHECK(gw_ckpt_lock_take(&lock, directory, 99, "stranger", &err) == GW_ERR_BUSY && !lock.held);
    CHECK_HAS(err.text, holder);
}

static void one_jobs_processes_share_it(void)
{
    gw_ckpt_lock first = {0}, second = {0};
    OK(gw_ckpt_lock_take(&first, "shared/deep", 1, "first", &err));
    expect_holder("shared/deep", "(first)");
    OK(gw_ckpt_lock_take(&second, "shared/./deep", 1, "second", &err));
    gw_ckpt_lock_release(&first);
    expect_holder("shared/deep", "second)");
    gw_ckpt_lock_release(&second);
    CHECK(count_entries("shared/deep") == 0);
}

static void it_dies_with_its_holder_although_a_child_lives(void)
{
    gw_ckpt_lock lock = {0};
    int ready[2], finished[2];
    char byte;
    CHECK(pipe(ready) == 0 && pipe(finished) == 0);
    pid_t holder = fork();
    if (holder == 0) {
        close(finished[1]);
        OK(gw_ckpt_lock_take(&lock, "killed", 1, "holder", &err));
        if (fork() == 0)
            CHECK(write(ready[1], "", 1) == 1);
        _exit((int)read(finished[0], &byte, 1));
    }
    close(ready[1]);
    CHECK(read(ready[0], &byte, 1) == 1);
    expect_holder("killed", "(holder)");
    CHECK(kill(holder, SIGKILL) == 0 && waitpid(holder, NULL, 0) == holder);
    OK(gw_ckpt_lock_take(&lock, "killed", 2, "next", &err));
    expect_holder("killed", "(next)");
    gw_ckpt_lock_release(&lock);
    close(finished[1]);
}

static void a_lock_that_was_removed_is_taken_again(void)
{
    gw_ckpt_lock old = {0}, other = {0};
    OK(gw_ckpt_lock_take(&old, "replaced", 1, "old", &err));
    CHECK(rename("replaced", "aside") == 0);
    OK(gw_ckpt_lock_take(&other, "replaced", 2, "other", &err));
    CHECK(gw_ckpt_lock_take(&old, "replaced", 1, "old", &err) == GW_ERR_BUSY);
    expect_holder("replaced", "(other)");
    gw_ckpt_lock_release(&other);
    OK(gw_ckpt_lock_take(&old, "replaced", 1, "old", &err));
    expect_holder("replaced", "(old)");
    gw_ckpt_lock_release(&old);
}

/* Exits with 0 unless another job was inside at the same time. */
static _Noreturn void contend(uint64_t job)
{
    gw_ckpt_lock lock = {0};
    for (int won = 0; won < 50;) {
        gw_status status = gw_ckpt_lock_take(&lock, "contended", job, "rival", &err);
        CHECK_THAT(status == GW_OK || status == GW_ERR_BUSY, "%s", err.text);
        if (status == GW_OK) {
            CHECK(mkdir("inside", 0777) == 0 && usleep(100) == 0 && rmdir("inside") == 0);
            won++;
        }
        gw_ckpt_lock_release(&lock);
        usleep(100);
    }
    _exit(0);
}

static void jobs_that_race_never_both_have_it(void)
{
    enum { JOBS = 4 };
    for (uint64_t job = 1; job <= JOBS; job++)
        if (fork() == 0)
            contend(job);
    for (int i = 0, status; i < JOBS; i++)
        CHECK(wait(&status) > 0 && status == 0);
}

static void a_file_system_without_locks_can_be_used(void)
{
    gw_ckpt_lock lock = {0};
    flock_fails_with = ENOSYS;
    OK(gw_ckpt_lock_take(&lock, "lockless", 1, "first", &err));
    CHECK(!lock.held && count_entries("lockless") == 0);
    flock_fails_with = EIO;
    REFUSED(gw_ckpt_lock_take(&lock, "lockless", 1, "first", &err), "Input/output error");
    flock_fails_with = 0;
}

int main(void)
{
    enter_scratch();
    one_jobs_processes_share_it();
    it_dies_with_its_holder_although_a_child_lives();
    a_lock_that_was_removed_is_taken_again();
    jobs_that_race_never_both_have_it();
    a_file_system_without_locks_can_be_used();
    return 0;
}
