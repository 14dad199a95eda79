#include "common/os/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* `output` is the descriptor for the child's standard output, or -1 to leave that alone. */
static _Noreturn void become_child(const gw_child_spec *spec, pid_t parent, int output)
{
    if (spec->own_session)
        setsid();
    prctl(PR_SET_PDEATHSIG, spec->death_signal);
    if (getppid() != parent) /* the parent died before the prctl() */
        _exit(1);
    if (output >= 0)
        dup2(output, STDOUT_FILENO);
    if (spec->prepare)
        spec->prepare(spec->context);
    execvp(spec->argv[0], (char *const *)spec->argv);
    gw_log(spec->log, GW_LOG_ERROR, "cannot run '%s': %s", spec->argv[0], gw_errno_text(errno));
    gw_log_flush(GW_SECOND);
    _exit(GW_CANNOT_RUN);
}

static gw_status fork_child(const gw_child_spec *spec, int output, pid_t *pid, gw_error *err)
{
    pid_t parent = getpid();
    if ((*pid = fork()) < 0)
        return gw_fail(err, GW_ERR_SYSTEM, "cannot start a process for %s: %s", spec->argv[0],
                       gw_errno_text(errno));
    if (!*pid)
        become_child(spec, parent, output);
    return GW_OK;
}

gw_status gw_child_start(const gw_child_spec *spec, pid_t *pid, FILE **output, gw_error *err)
{
    int ends[2];
    if (!output)
        return fork_child(spec, -1, pid, err);
    if (pipe2(ends, O_CLOEXEC))
        return gw_fail(err, GW_ERR_SYSTEM, "cannot make a pipe: %s", gw_errno_text(errno));
    *output = fdopen(ends[0], "r");
    gw_status status =
        *output ? fork_child(spec, ends[1], pid, err) : gw_fail(err, GW_ERR_LIMIT, "out of memory");
    close(ends[1]);
    if (!*output)
        close(ends[0]);
    else if (status)
        fclose(*output);
    return status;
}

bool gw_child_wait(pid_t pid, FILE *output)
{
    int status = -1;
    while (getc(output) != EOF)
        continue;
    fclose(output);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0;
}

/* The process group does not exist until the child has called setsid(). */
void gw_child_signal(pid_t pid, int number)
{
    pid_t target = kill(-pid, 0) ? pid : -pid;
    kill(target, number);
    kill(target, SIGCONT);
}

void gw_child_clean_up(pid_t pid, int status, bool signalled)
{
    if (status || signalled)
        kill(-pid, SIGKILL);
}
