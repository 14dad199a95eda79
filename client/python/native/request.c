#include "client/python/native/request.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/api/requests.h"
#include "client/python/native/errors.h"

PyTypeObject *py_request_type;

/*
 * The longest single wait, in seconds. A signal may be delivered to another thread, and then
 * nothing wakes the main thread to handle it.
 */
static const double slice = 0.05;

struct py_request {
    PyObject ob_base;
    py_client *client;
    gw_request *request; /* NULL once it has ended */
    gw_link link;
    PyObject *keep, *result;
    gw_status status;
    char *failure;
    bool polled; /* some thread is in poll_for() */
    bool reported;
};

py_request *py_request_new(py_client *client, PyObject *keep, PyObject *result)
{
    py_request *self = py_new(py_request_type);
    if (self) {
        self->client = (py_client *)Py_NewRef((PyObject *)client);
        self->keep = Py_NewRef(keep);
        self->result = Py_NewRef(result);
    }
    return self;
}

PyObject *py_request_started(py_request *self, gw_request *started)
{
    self->request = started;
    gw_list_add(&self->client->requests, &self->link);
    Py_INCREF((PyObject *)self);
    return Py_NewRef((PyObject *)self);
}

static void record_end(py_request *self, gw_status status, const char *failure)
{
    self->request = NULL;
    self->status = status;
    self->failure = status ? strdup(failure) : NULL;
    gw_list_remove(&self->link);
    Py_CLEAR(self->keep);
    Py_DECREF(self);
}

static const char *failure_of(const py_request *self)
{
    return self->failure ? self->failure : gw_status_name(self->status);
}

static void record_if_done(py_request *self, gw_status status, bool done)
{
    if (done)
        record_end(self, status, gw_last_error());
}

static void poll_now(py_request *self)
{
    bool done;
    if (self->polled || !py_try_enter(self->client))
        return;
    gw_status status = gw_test(self->request, &done);
    py_leave(self->client);
    record_if_done(self, status, done);
}

/*
 * Only one thread at a time may wait in the library, since the wait that succeeds frees the
 * gw_request.
 */
static void poll_for(py_request *self, double seconds)
{
    bool done;
    if (self->polled || !py_try_enter(self->client)) {
        py_nap();
        return;
    }
    if (isinf(seconds)) /* so that the library refuses a wait that could never end */
        gw_request_mark_blocked(self->request);
    self->polled = true;
    self->client->pollers++;
    PyThreadState *thread = PyEval_SaveThread();
    gw_status status = gw_wait_for(self->request, fmin(seconds, slice), &done);
    py_leave(self->client);
    PyEval_RestoreThread(thread);
    self->client->pollers--;
    self->polled = false;
    record_if_done(self, status, done);
}

static py_request *oldest(const py_client *client)
{
    return gw_list_empty(&client->requests) ? NULL
                                            : GW_OWNER(client->requests.next, py_request, link);
}

void py_requests_reap(py_client *client, size_t count)
{
    if (count == SIZE_MAX) {
        count = 0;
        GW_LIST_EACH (request, &client->requests, py_request, link)
            count++;
    }
    for (py_request *request; count && (request = oldest(client)); count--) {
        gw_list_remove(&request->link);
        gw_list_add(&client->requests, &request->link);
        if (Py_REFCNT((PyObject *)request) == 1)
            poll_now(request);
    }
}

void py_requests_collect(py_client *client)
{
    for (py_request *request; (request = oldest(client));)
        record_if_done(request, gw_wait(request->request), true);
}

void py_requests_cancel(py_client *client)
{
    char text[sizeof client->reason + 64];
    snprintf(text, sizeof text, "this trainer aborted during the request: %s", client->reason);
    for (py_request *request; (request = oldest(client));)
        record_end(request, GW_ERR_INTERRUPTED, text);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool await_end(py_request *self, double timeout)
{
    double deadline = now() + timeout, left = timeout;
    while (self->request) {
        if (py_forked(self->client))
            return py_refuse(self->client);
        poll_now(self);
        if (self->request && left > 0)
            poll_for(self, left);
        if (!self->request)
            break;
        if (PyErr_CheckSignals())
            return false;
        left = deadline - now();
        if (self->request && left <= 0) {
            PyErr_SetString(PyExc_TimeoutError, "the request has not ended, and still uses its "
                                                "arrays; wait for it again");
            return false;
        }
    }
    return true;
}

static PyObject *request_wait(py_request *self, PyObject *args, PyObject *keywords)
{
    PyObject *limit = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:wait", (char *[]){"timeout", NULL},
                                     &limit))
        return NULL;
    double timeout = limit == Py_None ? INFINITY : PyFloat_AsDouble(limit);
    if (isnan(timeout) || PyErr_Occurred()) {
        PyErr_Clear();
        return py_fail(GW_ERR_INVALID,
                       "the timeout is NaN or no number; give seconds, or None for no limit");
    }
    if (!await_end(self, timeout))
        return NULL;
    self->reported = true;
    return self->status ? py_fail(self->status, "%s", failure_of(self)) : Py_NewRef(self->result);
}

static PyObject *request_done(py_request *self, PyObject *unused)
{
    (void)unused;
    if (self->request && py_forked(self->client))
        return py_refuse(self->client);
    if (self->request)
        poll_now(self);
    return PyBool_FromLong(!self->request);
}

/* The exception that wait() would raise, whose text has Python's names for the calls. */
static PyObject *error_of(const py_request *self)
{
    PyObject *type, *value, *traceback;
    py_fail(self->status, "%s", failure_of(self));
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value ? value : Py_NewRef(Py_None);
}

/* The end of the job needs no warning: every later call reports it. */
static void warn_if_unreported(const py_request *self)
{
    PyObject *type, *value, *traceback;
    if (!self->status || self->reported || self->status == GW_ERR_JOB ||
        self->status == GW_ERR_EVICTED || self->status == GW_ERR_INTERRUPTED ||
        self->client->aborting || py_forked(self->client))
        return;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *error = error_of(self);
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "a request that nobody waited for failed: %S",
                         error))
        PyErr_WriteUnraisable(NULL);
    Py_XDECREF(error);
    PyErr_Restore(type, value, traceback);
}

static void request_free(py_request *self)
{
    warn_if_unreported(self);
    free(self->failure);
    Py_XDECREF(self->keep);
    Py_DECREF(self->result);
    Py_DECREF(self->client);
    py_delete(self);
}

static PyMethodDef methods[] = {
    {"wait", (PyCFunction)(void (*)(void))request_wait, METH_VARARGS | METH_KEYWORDS,
     "wait($self, /, timeout=None)\n--\n\n"
     "Returns what the call would have with wait=True, or raises its Error.\n\n"
     "After TimeoutError or KeyboardInterrupt the request goes on, and can be waited for again."},
    {"done", (PyCFunction)(void (*)(void))request_done, METH_NOARGS,
     "done($self, /)\n--\n\nWhether it has ended, well or not. Never blocks."},
    {0}};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A call made with wait=False. Leave its arrays alone until it has ended."},
    {Py_tp_dealloc, request_free},
    {Py_tp_methods, methods},
    {0}};

PyType_Spec py_request_spec = {"gradwire.Request", sizeof(py_request), 0, PY_NO_CONSTRUCTOR, slots};
