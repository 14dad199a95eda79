/* Waiting for a semaphore with a time limit. */
#ifndef GW_CLIENT_RUNTIME_SEMAPHORE_H
#define GW_CLIENT_RUNTIME_SEMAPHORE_H

#include <semaphore.h>
#include <stdbool.h>

#include "common/base/clock.h"

/*
 * Returns false when the time is up, or a signal handler has run. With glibc 2.30 or later, setting
 * the date does not change the wait.
 */
bool gw_semaphore_wait(sem_t *semaphore, gw_time patience);

#endif
