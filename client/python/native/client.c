#include "client/python/native/client.h"

#include <unistd.h>

#include "client/python/native/errors.h"
#include "common/os/fds.h"

PyTypeObject *py_client_type;

static _Thread_local py_call *innermost;

bool py_forked(const py_client *client)
{
    return client->fork_depth != gw_fork_depth();
}

/*
 * Raises `calls` before it reads `state`. A closing thread does the reverse, so at least one of the
 * two sees the other.
 */
bool py_try_enter(py_client *client)
{
    client->calls++;
    if (client->state == PY_OPEN && !py_forked(client))
        return true;
    client->calls--;
    return false;
}

void py_leave(py_client *client)
{
    client->calls--;
}

PyObject *py_refuse(const py_client *client)
{
    if (py_forked(client))
        return py_fail(GW_ERR_FORKED, "this is a forked child; only the process that connected "
                                      "can use its job, tensors and requests");
    if (*client->reason)
        return py_fail(GW_ERR_INVALID, "the job is closed: this trainer aborted (%s)",
                       client->reason);
    return py_fail(GW_ERR_INVALID, "the job is closed; use it and its tensors before close(), or "
                                   "inside its `with` block");
}

bool py_enter(py_client *client)
{
    return py_try_enter(client) || py_refuse(client);
}

/* Only the main thread runs signal handlers. Another that asked for the GIL while the interpreter
 * shuts down would never come back, and so never leave the library. */
static bool interrupted(void *context)
{
    py_call *call = context;
    bool raised = false;
    if (gettid() == getpid()) {
        PyEval_RestoreThread(call->thread);
        raised = PyErr_Occurred() || PyErr_CheckSignals();
        call->thread = PyEval_SaveThread();
    }
    return raised || call->client->aborting;
}

void py_call_begin(py_call *call, py_client *client)
{
    *call = (py_call){.client = client, .thread = PyEval_SaveThread(), .outer = innermost};
    innermost = call;
    gw_set_interrupt(interrupted, call);
}

void py_call_end(py_call *call)
{
    innermost = call->outer;
    gw_set_interrupt(innermost ? interrupted : NULL, innermost);
    PyEval_RestoreThread(call->thread);
}

bool py_in_call(const py_client *client)
{
    for (const py_call *call = innermost; call; call = call->outer)
        if (call->client == client)
            return true;
    return false;
}

void py_nap(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    usleep(1000);
    PyEval_RestoreThread(thread);
}
