/*
 * Who runs the event loop. That is the progress thread, except that a caller who blocks on a small
 * request may run the loop inline, which spares the step two wakings of a thread.
 */
#ifndef GW_CLIENT_RUNTIME_PROGRESS_H
#define GW_CLIENT_RUNTIME_PROGRESS_H

#include <semaphore.h>

#include "common/os/loop.h"

typedef struct gw_progress {
    gw_loop *loop;
    pthread_t thread;
    pthread_mutex_t loop_lock;  /* whoever has it runs the loop */
    _Atomic bool caller_active; /* a caller has that lock, or waits for it */
    _Atomic bool caller_seen;   /* one has run the loop since the thread last looked */
    _Atomic bool resting;       /* the thread has left the loop to callers */
    sem_t recalled;             /* ends its rest */
    _Atomic size_t unfinished;  /* requests that have reached the loop; their owner counts */
    gw_task stopper;
} gw_progress;
gw_status gw_progress_start(gw_progress *p, gw_loop *loop, gw_error *err);
void gw_progress_stop(gw_progress *p);

/* Has the loop run the task soon. Any thread may call this. */
void gw_progress_post(gw_progress *p, gw_task *task);

/*
 * Runs the task and then the loop in this thread, until `ended` is posted or 2 ms have passed. If
 * other requests are unfinished, only posts the task.
 */
void gw_progress_run_inline(gw_progress *p, gw_task *task, sem_t *ended);

#endif
