#include "client/python/native/life.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/api/job.h"
#include "client/core/trainer.h"
#include "client/python/native/errors.h"
#include "client/python/native/request.h"
#include "client/runtime/setup.h"
#include "common/os/fds.h"

static gw_link open_clients = {&open_clients, &open_clients};

static char exit_reason[1024];

/* ---- With the process ---- */

static void end_at_exit(py_client *client, int status)
{
    char reason[64];
    py_client_state open = PY_OPEN;
    if (py_forked(client) || !atomic_compare_exchange_strong(&client->state, &open, PY_ENDING))
        return;
    client->aborting = true; /* for daemon threads */
    while (client->calls)
        usleep(1000);
    gw_logger log = *gw_client_log(client->client);
    log.level = GW_LOG_ERROR;
    snprintf(reason, sizeof reason, "Python exited with status %d", status);
    if (status)
        gw_abort(client->client, *exit_reason ? exit_reason : reason);
    else if (gw_close(client->client))
        gw_log(&log, GW_LOG_ERROR, "closing the job at exit failed: %s", gw_last_error());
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

static void await_other_threads(py_client *client)
{
    while (client->calls || client->pollers) {
        py_nap();
        if (!PyErr_Occurred() && PyErr_CheckSignals())
            want_abort(client, "closing was interrupted");
    }
}

static void leave(py_client *client)
{
    py_call call;
    py_call_begin(&call, client);
    gw_status status = gw_client_leave(client->client, GW_OP_CLOSE, "");
    py_call_end(&call);
    if (PyErr_Occurred())
        want_abort(client, "closing was interrupted");
    else if (status)
        py_outcome(status);
}

/* Ends the client on this thread. Any exception is left raised. */
static void end_here(py_client *client)
{
    PyObject *type, *value, *traceback;
    client->ender = PyThread_get_thread_ident();
    client->state = PY_ENDING;
    await_other_threads(client);
    bool closes = !client->aborting;
    if (closes)
        leave(client);
    PyErr_Fetch(&type, &value, &traceback);
    if (closes)
        py_requests_collect(client);
    PyThreadState *thread = PyEval_SaveThread();
    if (closes)
        gw_client_stop(client->client);
    else
        gw_abort(client->client, client->reason);
    PyEval_RestoreThread(thread);
    client->state = PY_CLOSED;
    gw_list_remove(&client->link);
    py_requests_cancel(client);
    PyDict_Clear(client->registered);
    Py_DECREF(client);
    PyErr_Restore(type, value, traceback);
}

PyObject *py_end(py_client *client, const char *reason)
{
    if (py_forked(client) || client->state == PY_CLOSED)
        return py_outcome(GW_OK);
    if (reason)
        want_abort(client, reason);
    /* A signal handler cannot wait for the call that it interrupted, so py_unblock() aborts. */
    if (client->ender == PyThread_get_thread_ident() || (reason && py_in_call(client)))
        return py_outcome(GW_OK);
    if (py_in_call(client))
        return py_fail(GW_ERR_BUSY, "a signal handler cannot close the job while the call that it "
                                    "interrupted waits; set a flag, and close after that call");
    if (client->state == PY_OPEN)
        end_here(client);
    while (client->state != PY_CLOSED && !PyErr_CheckSignals())
        py_nap();
    return PyErr_Occurred() ? NULL : py_outcome(GW_OK);
}
