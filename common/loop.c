#include "common/loop.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "common/fds.h"

#define LONGEST_STEP (4 * GW_TICK)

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

/* The bell is edge-triggered, so it needs no read. */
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

gw_status gw_loop_init(gw_loop *loop, gw_error *err)
{
    *loop = (gw_loop){.bell.ready = on_bell, .mail_lock = PTHREAD_MUTEX_INITIALIZER};
    loop->now = loop->real_now = loop->started = gw_clock();
    gw_list_init(&loop->deferred);
    gw_list_init(&loop->tickers);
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

void gw_loop_drain(gw_loop *loop)
{
    while (run_mail(loop) || run_deferred(loop))
        continue;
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

static void turn(gw_loop *loop)
{
    bool idle = gw_list_empty(&loop->deferred) && loop->next_tick > loop->now;
    int timeout = idle ? (int)((loop->next_tick - loop->now + GW_MS - 1) / GW_MS) : 0;
    gw_time before = gw_clock();
    loop->batch_size = epoll_wait(loop->epoll, loop->batch, GW_LENGTH(loop->batch), timeout);

    gw_time real_now = gw_clock();
    loop->waited += real_now - before;
    loop->now += GW_MIN(real_now - loop->real_now, LONGEST_STEP);
    loop->real_now = real_now;
    if (loop->batch_size < 0) /* woken from a stop: look at the input before any deadline */
        return;

    for (int i = 0; i < loop->batch_size; i++) {
        gw_watch *watch = loop->batch[i].data.ptr;
        if (watch)
            watch->ready(watch, loop->batch[i].events);
    }
    loop->batch_size = 0;
    if (loop->now >= loop->next_tick)
        run_tickers(loop);
    run_deferred(loop);
}

void gw_loop_run(gw_loop *loop)
{
    while (!loop->stopping)
        turn(loop);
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
