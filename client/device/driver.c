#include "client/device/driver.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* rt_sigprocmask() reads its set before it rejects the invalid operation. */
bool gw_cpu_can_read(const void *address)
{
    uintptr_t word = (uintptr_t)address / sizeof(uint64_t) * sizeof(uint64_t);
    return word && syscall(SYS_rt_sigprocmask, -1, word, NULL, sizeof(uint64_t)) && errno != EFAULT;
}
