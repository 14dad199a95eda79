#include "client/runtime/semaphore.h"

#include <time.h>

static struct timespec deadline(clockid_t clock, gw_time patience)
{
    struct timespec now;
    clock_gettime(clock, &now);
    gw_time nanoseconds = (gw_time)now.tv_nsec + patience;
    return (struct timespec){now.tv_sec + (time_t)(nanoseconds / GW_SECOND),
                             (long)(nanoseconds % GW_SECOND)};
}

bool gw_semaphore_wait(sem_t *semaphore, gw_time patience)
{
#if __GLIBC_PREREQ(2, 30)
    struct timespec end = deadline(CLOCK_MONOTONIC, patience);
    if (sem_clockwait(semaphore, CLOCK_MONOTONIC, &end) != 0)
        return false;
    /* ThreadSanitizer does not know sem_clockwait(). This shows it that the post came first. */
    sem_getvalue(semaphore, &(int){0});
    return true;
#else
    struct timespec end = deadline(CLOCK_REALTIME, patience);
    return sem_timedwait(semaphore, &end) == 0;
#endif
}
