#include "common/os/process.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

static void on_ready(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_process *process = GW_OWNER(watch, gw_process, signals);
    struct signalfd_siginfo info;
    if (read(watch->fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo != SIGCHLD) {
        /* timeout(1) and schedulers signal a process and then its group: that is one request. */
        if (process->loop.now < process->deaf_until)
            return;
        process->deaf_until = process->loop.now + GW_SIGNAL_ECHO;
    }
    process->on_signal(process, (int)info.ssi_signo);
}

static struct rlimit raise_limit(int resource)
{
    struct rlimit before = {0};
    if (getrlimit(resource, &before) == 0)
        setrlimit(resource, &(struct rlimit){before.rlim_max, before.rlim_max});
    return before;
}

gw_status gw_process_init(gw_process *process, void (*on_signal)(gw_process *, int), gw_error *err)
{
    struct sigaction hangup;
    sigset_t taken;
    sigemptyset(&taken);
    sigaddset(&taken, SIGINT);
    sigaddset(&taken, SIGTERM);
    sigaddset(&taken, SIGUSR1);
    sigaddset(&taken, SIGCHLD);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* not under nohup */
        sigaddset(&taken, SIGHUP);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &taken, &process->mask_before);
    process->files_before = raise_limit(RLIMIT_NOFILE);
    raise_limit(RLIMIT_MEMLOCK);
    process->on_signal = on_signal;
    if (gw_loop_init(&process->loop, err))
        return err->status;
    process->signals =
        (gw_watch){.fd = signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC), .ready = on_ready};
    if (process->signals.fd >= 0 && gw_loop_watch(&process->loop, &process->signals, EPOLLIN))
        return GW_OK;
    return gw_fail(err, GW_ERR_SYSTEM, "cannot watch for signals: %s", gw_errno_text(errno));
}

void gw_process_destroy(gw_process *process)
{
    close(process->signals.fd);
    gw_loop_destroy(&process->loop);
}

void gw_process_restore(const gw_process *process)
{
    setrlimit(RLIMIT_NOFILE, &process->files_before);
    sigprocmask(SIG_SETMASK, &process->mask_before, NULL);
}

const char *gw_signal_name(int number)
{
    static char name[32];
    if (sigabbrev_np(number))
        snprintf(name, sizeof name, "SIG%s", sigabbrev_np(number));
    else
        snprintf(name, sizeof name, "signal %d", number);
    return name;
}
