/* How a client starts and ends, by a call or with the process. */
#include "client/python/native/native.h"

#include <stdatomic.h>

#include "common/fds.h"

static gw_link open_clients = {&open_clients, &open_clients};
static char exit_reason[1024];

static void await_calls(const py_client *client)
{
    while (client->calls)
        py_nap();
}

/* ---- With the process ---- */

static void end_at_exit(py_client *client, int status)
{
    char reason[64];
    py_stage open = PY_OPEN;
    if (py_forked(client) || !atomic_compare_exchange_strong(&client->stage, &open, PY_LEAVING))
        return;
    client->aborting = true; /* for daemon threads */
    await_calls(client);
    snprintf(reason, sizeof reason, "Python exited with status %d", status);
    if (status)
        gw_abort(client->client, *exit_reason ? exit_reason : reason);
    else if (gw_close(client->client))
        fprintf(stderr, "gradwire: closing the job at exit failed: %s\n", gw_last_error());
}

/* The interpreter is gone by now, but the arrays of unfinished requests were never released. */
static void at_exit(int status, void *unused)
{
    (void)unused;
    gw_set_interrupt(NULL, NULL);
    GW_LIST_EACH (client, &open_clients, py_client, link)
        end_at_exit(client, status & 0xff);
}

PyObject *py_set_exit_reason(PyObject *module, PyObject *args)
{
    const char *reason;
    (void)module;
    if (!PyArg_ParseTuple(args, "y", &reason))
        return NULL;
    snprintf(exit_reason, sizeof exit_reason, "%s", reason);
    return py_outcome(GW_OK);
}

/* ---- Connecting ---- */

static py_client *new_client(void)
{
    py_client *client = py_new(py_client_type);
    if (!client)
        return NULL;
    gw_list_init(&client->requests);
    client->fork_depth = gw_fork_depth();
    client->registered = PyDict_New();
    if (!client->registered)
        Py_CLEAR(client);
    return client;
}

PyObject *py_connect(PyObject *module, PyObject *args)
{
    const char *settings;
    py_call call;
    (void)module;
    py_client *client = PyArg_ParseTuple(args, "y", &settings) ? new_client() : NULL;
    if (!client)
        return NULL;
    py_call_begin(&call, client);
    gw_status status = gw_connect(settings, &client->client);
    py_call_end(&call);
    if (status || PyErr_Occurred()) {
        if (!status)
            gw_abort(client->client, "connecting was interrupted");
        Py_DECREF(client);
        return PyErr_Occurred() ? NULL : py_outcome(status);
    }
    /* Handlers run last first, so this one precedes those of the libraries that the client uses. */
    on_exit(at_exit, NULL);
    gw_list_add(&open_clients, &client->link);
    Py_INCREF((PyObject *)client);
    return (PyObject *)client;
}

/* ---- By a call ---- */

static void want_abort(py_client *client, const char *reason)
{
    if (!client->aborting)
        snprintf(client->reason, sizeof client->reason, "%s", *reason ? reason : "no reason given");
    client->aborting = true;
}

static bool nap_interrupted(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    py_nap();
    PyEval_RestoreThread(thread);
    return PyErr_CheckSignals();
}

static gw_status leave(py_client *client)
{
    gw_status status = GW_OK;
    py_call call;
    client->stage = PY_DRAINING;
    py_requests_drain(client);
    client->stage = PY_LEAVING;
    while (!PyErr_Occurred() && client->calls)
        nap_interrupted();
    if (PyErr_Occurred())
        want_abort(client, "closing was interrupted");
    py_call_begin(&call, client);
    await_calls(client);
    if (client->aborting) {
        gw_set_interrupt(NULL, NULL);
        gw_abort(client->client, client->reason);
    } else {
        status = gw_close(client->client);
    }
    py_call_end(&call);
    return status;
}

static PyObject *end_here(py_client *client)
{
    PyObject *type, *value, *traceback;
    client->ender = PyThread_get_thread_ident();
    gw_status status = leave(client);
    if (status && !PyErr_Occurred())
        py_outcome(status);
    client->stage = PY_CLOSED;
    gw_list_remove(&client->link);
    PyErr_Fetch(&type, &value, &traceback);
    py_requests_cancel(client);
    PyDict_Clear(client->registered);
    Py_DECREF(client);
    PyErr_Restore(type, value, traceback);
    return type ? NULL : Py_NewRef(Py_None);
}

PyObject *py_end(py_client *client, const char *reason)
{
    if (py_forked(client) || client->stage == PY_CLOSED)
        return py_outcome(GW_OK);
    if (reason)
        want_abort(client, reason);
    /* In a signal handler, the call that it interrupted cannot be waited for. That one aborts. */
    if (client->ender == PyThread_get_thread_ident() || (reason && py_in_call(client)))
        return py_outcome(GW_OK);
    if (py_in_call(client))
        return py_fail(GW_ERR_BUSY, "a signal handler cannot close the job while the call that it "
                                    "interrupted waits; set a flag, and close after that call");
    if (client->stage == PY_OPEN)
        return end_here(client);
    while (client->stage != PY_CLOSED)
        if (nap_interrupted())
            return NULL;
    return py_outcome(GW_OK);
}
