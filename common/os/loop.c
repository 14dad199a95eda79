#include "common/os/loop.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "common/os/fds.h"

#define LONGEST_STEP (4 * GW_TICK)

enum { MOST_SPINS_SKIPPED = 1023 };

static bool run_all(gw_link *tasks)
{
    bool any = !gw_list_empty(tasks);
    for (gw_link *link; (link = gw_list_pop(tasks));) {
        gw_task *task = GW_OWNER(link, gw_task, link);
        task->run(task);
    }
    return any;
}

static bool run_deferred(gw_loop *loop)
{
    gw_link tasks;
    gw_list_take(&tasks, &loop->deferred);
    return run_all(&tasks);
}

static bool run_mail(gw_loop *loop)
{
    gw_link tasks;
    pthread_mutex_lock(&loop->mail_lock);
    gw_list_take(&tasks, &loop->mail);
    pthread_mutex_unlock(&loop->mail_lock);
    return run_all(&tasks);
}

/* The eventfd is edge-triggered, so it needs no read. */
static void on_bell(gw_watch *watch, uint32_t events)
{
    (void)events;
    run_mail(GW_OWNER(watch, gw_loop, bell));
}

void gw_loop_post(gw_loop *loop, gw_task *task)
{
    pthread_mutex_lock(&loop->mail_lock);
    bool first = gw_list_empty(&loop->mail);
    gw_list_add(&loop->mail, &task->link);
    int bell = loop->bell.fd;
    pthread_mutex_unlock(&loop->mail_lock);
    if (first)
        eventfd_write(bell, 1);
}

void gw_loop_wake(gw_loop *loop)
{
    eventfd_write(loop->bell.fd, 1);
}

gw_status gw_loop_init(gw_loop *loop, gw_error *err)
{
    *loop = (gw_loop){.bell.ready = on_bell, .mail_lock = PTHREAD_MUTEX_INITIALIZER};
    loop->now = loop->real_now = loop->started = gw_clock();
    gw_list_init(&loop->deferred);
    gw_list_init(&loop->tickers);
    gw_list_init(&loop->pollers);
    gw_list_init(&loop->mail);
    gw_fds_lock();
    loop->epoll = gw_fds_unlock(epoll_create1(EPOLL_CLOEXEC));
    gw_fds_lock();
    loop->bell.fd = gw_fds_unlock(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (loop->epoll >= 0 && loop->bell.fd >= 0 &&
        gw_loop_watch(loop, &loop->bell, EPOLLIN | EPOLLET))
        return GW_OK;
    gw_loop_destroy(loop);
    return gw_fail(err, GW_ERR_SYSTEM, "cannot make an event loop: %s", gw_errno_text(errno));
}

bool gw_loop_drain(gw_loop *loop)
{
    bool any = false;
    while (run_mail(loop) || run_deferred(loop))
        any = true;
    return any;
}

void gw_loop_destroy(gw_loop *loop)
{
    gw_loop_drain(loop);
    gw_fd_close(loop->bell.fd);
    gw_fd_close(loop->epoll);
    pthread_mutex_destroy(&loop->mail_lock);
}

bool gw_loop_watch(gw_loop *loop, gw_watch *watch, uint32_t events)
{
    if (events == watch->events)
        return true;
    int operation = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {events, {.ptr = watch}};
    if (epoll_ctl(loop->epoll, operation, watch->fd, &event) && events)
        return false;
    watch->events = events;
    for (int i = 0; i < loop->batch_size && !events; i++)
        if (loop->batch[i].data.ptr == watch)
            loop->batch[i].data.ptr = NULL;
    return true;
}

static void run_tickers(gw_loop *loop)
{
    gw_link due;
    loop->next_tick = loop->now + GW_TICK;
    gw_list_take(&due, &loop->tickers);
    for (gw_link *link; (link = gw_list_pop(&due));) {
        gw_task *task = GW_OWNER(link, gw_task, link);
        gw_list_add(&loop->tickers, link);
        task->run(task);
    }
}

static bool run_pollers(gw_loop *loop)
{
    gw_link due;
    bool any = false;
    gw_list_take(&due, &loop->pollers);
    for (gw_link *link; (link = gw_list_pop(&due));) {
        gw_poller *poller = GW_OWNER(link, gw_poller, link);
        gw_list_add(&loop->pollers, link);
        any |= poller->poll(poller);
    }
    return any;
}

static bool arm_pollers(gw_loop *loop)
{
    GW_LIST_EACH (poller, &loop->pollers, gw_poller, link)
        if (poller->arm(poller))
            gw_list_remove(&poller->link);
    return gw_list_empty(&loop->pollers);
}

/*
 * Adapts the spinning. A spin has paid off if work came before its time was up. Each one that has
 * not doubles the number of waits that go without spinning.
 */
static void end_spin(gw_loop *loop, gw_time now)
{
    if (!loop->spinning_since)
        return;
    bool paid = now - loop->spinning_since < loop->spin;
    loop->spin_backoff = paid ? loop->spin_backoff / 2
                              : GW_MIN(2 * loop->spin_backoff + 1, (uint32_t)MOST_SPINS_SKIPPED);
    loop->spins_to_skip = paid ? 0 : loop->spin_backoff;
    loop->spinning_since = 0;
}

/* Yielding lets a peer that shares this core make the work that the loop is waiting for. */
static bool spin(gw_loop *loop, gw_time now)
{
    if (loop->spinning_since && now - loop->spinning_since >= loop->spin)
        end_spin(loop, now);
    if (!loop->spin || loop->spins_to_skip) {
        loop->spins_to_skip -= loop->spins_to_skip > 0;
        return false;
    }
    loop->spinning_since = loop->spinning_since ? loop->spinning_since : now;
    sched_yield();
    return true;
}

void gw_loop_turn(gw_loop *loop, gw_time patience)
{
    bool busy = run_pollers(loop);
    gw_time before = gw_clock();
    if (busy)
        end_spin(loop, loop->real_now);
    bool sleeps = !busy && gw_list_empty(&loop->deferred) && loop->next_tick > loop->now &&
                  !spin(loop, before) && arm_pollers(loop);
    gw_time timeout = sleeps ? GW_MIN(loop->next_tick - loop->now, patience) : 0;
    if (busy)
        run_deferred(loop);
    loop->batch_size = epoll_wait(loop->epoll, loop->batch, GW_LENGTH(loop->batch),
                                  (int)((timeout + GW_MS - 1) / GW_MS));

    gw_time real_now = gw_clock();
    loop->waited += busy ? 0 : real_now - before;
    loop->now += GW_MIN(real_now - loop->real_now, LONGEST_STEP);
    loop->real_now = real_now;
    /* interrupted, as after SIGSTOP: read input before checking deadlines */
    if (loop->batch_size < 0)
        return;
    if (loop->batch_size)
        end_spin(loop, real_now);

    for (int i = 0; i < loop->batch_size; i++) {
        gw_watch *watch = loop->batch[i].data.ptr;
        if (watch)
            watch->ready(watch, loop->batch[i].events);
    }
    loop->batch_size = 0;
    if (loop->now >= loop->next_tick) {
        run_pollers(loop); /* an event may only have said that there is input */
        run_tickers(loop);
    }
    run_deferred(loop);
}

void gw_loop_run(gw_loop *loop)
{
    while (!loop->stopping)
        gw_loop_turn(loop, GW_TICK);
}

gw_status gw_thread_start(pthread_t *thread, const char *name, void *(*main)(void *),
                          void *argument, gw_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, main, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code)
        return gw_fail(err, GW_ERR_SYSTEM, "cannot start the thread %s: %s", name,
                       gw_errno_text(code));
    pthread_setname_np(*thread, name);
    return GW_OK;
}
