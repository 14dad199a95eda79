#include "perf/support/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void become(const char *const *argv, int output)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(output, STDOUT_FILENO);
    execvp(argv[0], (char *const *)argv);
    dprintf(STDERR_FILENO, "gradwire perf: cannot run %s: %s\n", argv[0], gw_errno_text(errno));
    _exit(127);
}

gw_status gw_child_start(gw_child *child, const char *const *argv, gw_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return gw_fail(err, GW_ERR_SYSTEM, "cannot make a pipe: %s", gw_errno_text(errno));
    child->output = fdopen(ends[0], "r");
    child->pid = child->output ? fork() : -1;
    if (child->pid == 0)
        become(argv, ends[1]);
    int code = errno;
    close(ends[1]);
    if (child->pid > 0)
        return GW_OK;
    if (child->output)
        fclose(child->output);
    else
        close(ends[0]);
    return gw_fail(err, GW_ERR_SYSTEM, "cannot start %s: %s", argv[0], gw_errno_text(code));
}

bool gw_child_wait(gw_child *child)
{
    while (getc(child->output) != EOF)
        continue;
    fclose(child->output);
    int status = -1;
    while (waitpid(child->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0;
}

gw_status gw_child_json(const char *what, const char *const *argv, json_t **value, gw_error *err)
{
    gw_child child;
    if (gw_child_start(&child, argv, err))
        return err->status;
    json_error_t problem;
    *value = json_loadf(child.output, 0, &problem);
    if (!gw_child_wait(&child)) {
        json_decref(*value);
        *value = NULL;
        return gw_fail(err, GW_ERR_JOB, "%s failed", what);
    }
    if (!*value)
        return gw_fail(err, GW_ERR_JOB, "%s printed no result: %s", what, problem.text);
    return GW_OK;
}
