/* The wait behind gw_wait_for() keeps to its limit when the date is set meanwhile. */
#include "client/runtime/semaphore.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/unit/check.h"

static time_t date_error;

/* Replaces the C library's. A wrong date here is one that was set right just after it was read. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    if (clock_id == CLOCK_REALTIME)
        tp->tv_sec += date_error;
    return result;
}

static void test_a_wait_ignores_the_date(time_t error)
{
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    date_error = error;
    gw_time start = gw_clock();
    CHECK(!gw_semaphore_wait(&semaphore, 50 * GW_MS));
    gw_time waited = gw_clock() - start;
    CHECK(waited >= 50 * GW_MS && waited < 20 * GW_SECOND);

    sem_post(&semaphore);
    CHECK(gw_semaphore_wait(&semaphore, GW_SECOND));
    sem_destroy(&semaphore);
}

int main(void)
{
    if (!__GLIBC_PREREQ(2, 30)) {
        puts("this glibc has no sem_clockwait()");
        return 77;
    }
    test_a_wait_ignores_the_date(-30);
    test_a_wait_ignores_the_date(30);
    return 0;
}
