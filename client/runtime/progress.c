#include "client/runtime/progress.h"

#include <stdatomic.h>

#include "client/runtime/semaphore.h"

/* The longest that a caller runs the loop. Signal handlers can stall it there. */
#define LONGEST_INLINE (2 * GW_MS)

/* With no request unfinished, the loop may go unattended for about this long. */
#define LONGEST_PAUSE (10 * GW_MS)

static void recall(gw_progress *p)
{
    if (p->resting && atomic_exchange(&p->resting, false))
        sem_post(&p->recalled);
}

/*
 * Leaves the loop to callers. This sets `resting` and then drains the loop, and gw_progress_post()
 * does the reverse, so no task is missed.
 */
static void rest(gw_progress *p)
{

    p->resting = true;
    gw_loop_drain(p->loop);
    if (p->unfinished || p->loop->stopping)
        recall(p);
    pthread_mutex_unlock(&p->loop_lock);
    while (!gw_semaphore_wait(&p->recalled, LONGEST_PAUSE))
        if (!atomic_exchange(&p->caller_seen, false))
            recall(p);
    pthread_mutex_lock(&p->loop_lock);
}

static void *run(void *argument)
{
    gw_progress *p = argument;
    pthread_mutex_lock(&p->loop_lock);
    while (!p->loop->stopping) {
        if (p->caller_active)
            rest(p);
        else
            gw_loop_turn(p->loop, GW_TICK);
    }
    pthread_mutex_unlock(&p->loop_lock);
    return NULL;
}

void gw_progress_post(gw_progress *p, gw_task *task)
{
    gw_loop_post(p->loop, task);
    recall(p);
}

void gw_progress_run_inline(gw_progress *p, gw_task *task, sem_t *ended)
{

    int cancellable, posted = 0;
    if (p->unfinished || atomic_exchange(&p->caller_active, true)) {
        gw_progress_post(p, task);
        return;
    }
    p->caller_seen = true;
    if (!p->resting)
        gw_loop_wake(p->loop);
    pthread_mutex_lock(&p->loop_lock);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    gw_loop_drain(p->loop); /* earlier requests come first */
    task->run(task);
    gw_loop_drain(p->loop);
    for (gw_time end = gw_clock() + LONGEST_INLINE;
         !sem_getvalue(ended, &posted) && !posted && gw_clock() < end;)
        gw_loop_turn(p->loop, LONGEST_INLINE);
    gw_loop_drain(p->loop);
    p->caller_active = false;
    pthread_mutex_unlock(&p->loop_lock);
    if (p->unfinished)
        recall(p);
    pthread_setcancelstate(cancellable, NULL);
}

static void on_stop(gw_task *task)
{
    GW_OWNER(task, gw_progress, stopper)->loop->stopping = true;
}

gw_status gw_progress_start(gw_progress *p, gw_loop *loop, gw_error *err)
{
    p->loop = loop;

    p->stopper.run = on_stop;
    pthread_mutex_init(&p->loop_lock, NULL);
    sem_init(&p->recalled, 0, 0);
    return gw_thread_start(&p->thread, "gw-progress", run, p, err);
}

void gw_progress_stop(gw_progress *p)
{

    gw_progress_post(p, &p->stopper);
    pthread_join(p->thread, NULL);
    sem_destroy(&p->recalled);
    pthread_mutex_destroy(&p->loop_lock);
}
