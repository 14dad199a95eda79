/* An event loop. One thread owns it; others may only call gw_loop_post(). */
#ifndef GW_COMMON_LOOP_H
#define GW_COMMON_LOOP_H

#include <pthread.h>
#include <sys/epoll.h>

#include "common/clock.h"
#include "common/list.h"
#include "common/status.h"

typedef struct gw_task {
    gw_link link;
    void (*run)(struct gw_task *task);
} gw_task;

typedef struct gw_watch {
    int fd;
    uint32_t events; /* 0 while not watched */
    void (*ready)(struct gw_watch *watch, uint32_t events);
} gw_watch;

typedef struct gw_loop {
    /*
     * Leaves out time in which this thread did not run. A process that was stopped, alone or with
     * its whole job, so reads what its peers sent before it judges their silence.
     */
    gw_time now;
    bool stopping;

    gw_time started, waited; /* real time; `waited` for events, asleep or spinning */
    gw_time real_now, next_tick;
    int epoll;
    gw_link deferred, tickers;
    struct epoll_event batch[64];
    int batch_size;

    gw_watch bell;
    pthread_mutex_t mail_lock;
    gw_link mail;
} gw_loop;

gw_status gw_loop_init(gw_loop *loop, gw_error *err);

/* Runs what was posted or deferred, until nothing is left. */
void gw_loop_drain(gw_loop *loop);

/* Drains the loop and closes it. */
void gw_loop_destroy(gw_loop *loop);

/* Runs until a handler sets `stopping`. */
void gw_loop_run(gw_loop *loop);

/* Sets the events to watch for; 0 ends the watch, and may be followed by freeing it. */
bool gw_loop_watch(gw_loop *loop, gw_watch *watch, uint32_t events);

/* Runs the task once, after the current events and before the loop sleeps. */
static inline void gw_loop_defer(gw_loop *loop, gw_task *task)
{
    gw_list_add(&loop->deferred, &task->link);
}

/* Runs the task every GW_TICK, until its link is removed. */
static inline void gw_loop_every_tick(gw_loop *loop, gw_task *task)
{
    gw_list_add(&loop->tickers, &task->link);
}

/* Runs the task once on the loop's thread, in the order of posting. */
void gw_loop_post(gw_loop *loop, gw_task *task);

/* Starts a named thread that takes no signals. */
gw_status gw_thread_start(pthread_t *thread, const char *name, void *(*main)(void *),
                          void *argument, gw_error *err);

#endif
