/*
 * Who runs the event loop. That is the progress thread, except that a caller who blocks on a small
 * tensor takes a turn at it, which spares the step two wakings of a thread.
 */
#include "client/runtime/client.h"

#include <time.h>

#define LONGEST_TURN (2 * GW_MS)   /* of a caller, in whose thread signal handlers can run */
#define LONGEST_PAUSE (10 * GW_MS) /* with nobody at the loop, and no request unfinished */

/* ThreadSanitizer knows only this clock. */
bool gw_semaphore_wait(sem_t *semaphore, gw_time patience)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    gw_time end = (gw_time)now.tv_nsec + patience;
    return sem_timedwait(semaphore, &(struct timespec){now.tv_sec + (time_t)(end / GW_SECOND),
                                                       (long)(end % GW_SECOND)}) == 0;
}

static void recall(gw_progress *p)
{
    if (p->resting && atomic_exchange(&p->resting, false))
        sem_post(&p->recalled);
}

/* A poster adds its task and then reads `resting`, and this does the reverse. */
static void rest(gw_client *client)
{
    gw_progress *p = &client->progress;
    p->resting = true;
    gw_loop_drain(&client->loop);
    if (p->unfinished || client->loop.stopping)
        recall(p);
    pthread_mutex_unlock(&p->loop_lock);
    while (!gw_semaphore_wait(&p->recalled, LONGEST_PAUSE))
        if (!atomic_exchange(&p->visited, false))
            recall(p);
    pthread_mutex_lock(&p->loop_lock);
}

static void *run(void *argument)
{
    gw_client *client = argument;
    gw_progress *p = &client->progress;
    pthread_mutex_lock(&p->loop_lock);
    while (!client->loop.stopping) {
        if (p->guest)
            rest(client);
        else
            gw_loop_turn(&client->loop, GW_TICK);
    }
    pthread_mutex_unlock(&p->loop_lock);
    return NULL;
}

void gw_progress_post(gw_client *client, gw_task *task)
{
    gw_loop_post(&client->loop, task);
    recall(&client->progress);
}

void gw_progress_lend_thread(gw_request *request)
{
    gw_client *client = request->client;
    gw_progress *p = &client->progress;
    int cancellable, ended = 0;
    if (p->unfinished || atomic_exchange(&p->guest, true)) {
        gw_progress_post(client, &request->task);
        return;
    }
    p->visited = true;
    if (!p->resting)
        gw_loop_wake(&client->loop);
    pthread_mutex_lock(&p->loop_lock);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    gw_loop_drain(&client->loop); /* earlier requests come first */
    request->task.run(&request->task);
    gw_loop_drain(&client->loop);
    for (gw_time end = gw_clock() + LONGEST_TURN;
         !sem_getvalue(&request->ended, &ended) && !ended && gw_clock() < end;)
        gw_loop_turn(&client->loop, LONGEST_TURN);
    gw_loop_drain(&client->loop);
    p->guest = false;
    pthread_mutex_unlock(&p->loop_lock);
    if (p->unfinished)
        recall(p);
    pthread_setcancelstate(cancellable, NULL);
}

static void on_stop(gw_task *task)
{
    GW_OWNER(task, gw_client, progress.stopper)->loop.stopping = true;
}

gw_status gw_progress_start(gw_client *client, gw_error *err)
{
    gw_progress *p = &client->progress;
    p->stopper.run = on_stop;
    pthread_mutex_init(&p->loop_lock, NULL);
    sem_init(&p->recalled, 0, 0);
    return gw_thread_start(&p->thread, "gw-progress", run, client, err);
}

void gw_progress_stop(gw_client *client)
{
    gw_progress *p = &client->progress;
    gw_progress_post(client, &p->stopper);
    pthread_join(p->thread, NULL);
    sem_destroy(&p->recalled);
    pthread_mutex_destroy(&p->loop_lock);
}
