/* An event loop. One thread at a time runs it; others may only post to it or wake it. */
#ifndef GW_COMMON_OS_LOOP_H
#define GW_COMMON_OS_LOOP_H

#include <pthread.h>
#include <sys/epoll.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/status.h"

typedef struct gw_task {
    gw_link link;
    void (*run)(struct gw_task *task);
} gw_task;

typedef struct gw_watch {
    int fd;
    uint32_t events; /* 0 while not watched */
    void (*ready)(struct gw_watch *watch, uint32_t events);
} gw_watch;

/*
 * A source of work, such as a completion queue, that the loop finds by polling memory. Before the
 * loop sleeps it arms each poller, so that new work raises an event.
 */
typedef struct gw_poller {
    gw_link link;
    bool (*poll)(struct gw_poller *poller); /* whether it found work */
    bool (*arm)(struct gw_poller *poller);  /* false if there is work after all */
} gw_poller;

typedef struct gw_loop {
    /*
     * The loop's clock, which leaves out long stretches in which this thread did not run. A process
     * that was stopped thus reads what its peers sent before it judges them to be silent.
     */
    gw_time now;
    bool stopping;
    gw_time spin; /* the longest to poll before sleeping; the owner may set it */

    gw_time started, waited; /* by gw_clock(); `waited` is the total spent asleep or spinning */
    gw_time real_now, next_tick;
    int epoll;
    gw_time spinning_since;
    uint32_t spin_backoff, spins_to_skip;
    gw_link deferred, tickers, pollers;
    struct epoll_event batch[64];
    int batch_size;

    /* An eventfd that wakes the loop, and the tasks that other threads have posted. */
    gw_watch bell;
    pthread_mutex_t mail_lock;
    gw_link mail;
} gw_loop;

gw_status gw_loop_init(gw_loop *loop, gw_error *err);

/* Runs what was posted or deferred, until nothing is left. False if there was nothing. */
bool gw_loop_drain(gw_loop *loop);

/* Drains the loop and closes it. */
void gw_loop_destroy(gw_loop *loop);

/* Runs until a handler sets `stopping`. */
void gw_loop_run(gw_loop *loop);

/* Runs one iteration. If there is no work, it first waits for up to `patience`. */
void gw_loop_turn(gw_loop *loop, gw_time patience);

/* Polls in every iteration, until the loop sleeps or the poller's link is removed. */
static inline void gw_loop_poll(gw_loop *loop, gw_poller *poller)
{
    gw_list_add(&loop->pollers, &poller->link);
}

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

/* Runs the task once on the loop's thread, in the order of posting. Any thread may call it. */
void gw_loop_post(gw_loop *loop, gw_task *task);

/* Ends the wait of the current or the next iteration. Any thread may call it. */
void gw_loop_wake(gw_loop *loop);

/* Starts a named thread that takes no signals. */
gw_status gw_thread_start(pthread_t *thread, const char *name, void *(*main)(void *),
                          void *argument, gw_error *err);

#endif
