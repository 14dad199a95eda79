#include "client/python/native/job.h"

#include "client/api/checkpoints.h"
#include "client/api/job.h"
#include "client/python/native/arrays.h"
#include "client/python/native/blocking.h"
#include "client/python/native/client.h"
#include "client/python/native/errors.h"
#include "client/python/native/life.h"
#include "client/python/native/memory.h"
#include "client/python/native/request.h"
#include "client/python/native/rounds.h"
#include "client/python/native/table.h"
#include "client/python/native/tensor.h"

static PyObject *client_barrier(py_client *self, PyObject *unused)
{
    py_call call;
    (void)unused;
    PyObject *outcome = py_block(&call, self) ? py_unblock(&call, gw_barrier(self->client)) : NULL;
    if (outcome)
        py_requests_reap(self, SIZE_MAX);
    return outcome;
}

static PyObject *client_all_reduce(py_client *self, PyObject *args)
{
    Py_buffer doubles;
    int reduction;
    py_call call;
    PyObject *outcome = NULL;
    if (!PyArg_ParseTuple(args, "w*i", &doubles, &reduction))
        return NULL;
    size_t count = (size_t)doubles.len / sizeof(double);
    if (py_block(&call, self))
        outcome = py_unblock(
            &call, gw_all_reduce(self->client, doubles.buf, count, (gw_reduction)reduction));
    PyBuffer_Release(&doubles);
    return outcome;
}

static PyObject *client_end_iteration(py_client *self, PyObject *unused)
{
    py_call call;
    (void)unused;
    return py_block(&call, self) ? py_unblock(&call, gw_end_iteration(self->client)) : NULL;
}

static PyObject *client_set_unsaved(py_client *self, PyObject *args)
{
    const char *what = NULL;
    py_call call;
    if (!PyArg_ParseTuple(args, "|y", &what) || !py_block(&call, self))
        return NULL;
    return py_unblock(&call, gw_set_unsaved(self->client, what));
}

static PyObject *client_save_wanted(py_client *self, PyObject *unused)
{
    py_call call;
    bool wanted = false;
    (void)unused;
    PyObject *outcome =
        py_block(&call, self) ? py_unblock(&call, gw_save_wanted(self->client, &wanted)) : NULL;
    if (!outcome)
        return NULL;
    Py_DECREF(outcome);
    return PyBool_FromLong(wanted);
}

static PyObject *client_checkpoint(py_client *self, PyObject *args)
{
    const char *directory = NULL;
    gw_request *started = NULL;
    py_call call;
    PyObject *outcome = NULL, *result = NULL;
    py_request *request =
        PyArg_ParseTuple(args, "|y", &directory) ? py_request_new(self, Py_None, Py_None) : NULL;
    if (request && py_block(&call, self))
        outcome = py_unblock(&call, gw_checkpoint_start(self->client, directory, &started));
    if (outcome) /* another thread may have closed the client since, and freed the request */
        result = self->state == PY_OPEN ? py_request_started(request, started) : py_refuse(self);
    Py_XDECREF(outcome);
    Py_XDECREF((PyObject *)request);
    return result;
}

static PyObject *client_attach(py_client *self, PyObject *args)
{
    const char *state;
    Py_ssize_t bytes;
    py_call call;
    if (!PyArg_ParseTuple(args, "y#", &state, &bytes) || !py_block(&call, self))
        return NULL;
    return py_unblock(&call, gw_attach(self->client, state, (size_t)bytes));
}

static PyObject *client_attached(py_client *self, PyObject *unused)
{
    static char state[64 * 1024];
    size_t bytes;
    (void)unused;
    if (!py_enter(self))
        return NULL;
    gw_status status = gw_attached(self->client, state, sizeof state, &bytes);
    py_leave(self);
    return status ? py_outcome(status) : PyBytes_FromStringAndSize(state, (Py_ssize_t)bytes);
}

static PyObject *client_place(py_client *self, PyObject *unused)
{
    (void)unused;
    if (!py_enter(self))
        return NULL;
    int rank = gw_rank(self->client), trainers = gw_trainers(self->client);
    bool initial = gw_is_initial(self->client);
    py_leave(self);
    return Py_BuildValue("iiO", rank, trainers, initial ? Py_True : Py_False);
}

/* A job that has been closed has no log, and says nothing. */
static PyObject *client_log(py_client *self, PyObject *args)
{
    int level;
    const char *text;
    if (!PyArg_ParseTuple(args, "iy", &level, &text))
        return NULL;
    if (py_try_enter(self)) {
        gw_log(gw_client_log(self->client), (gw_log_level)level, "%s", text);
        py_leave(self);
    }
    return py_outcome(GW_OK);
}

static PyObject *client_closed(py_client *self, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(self->state != PY_OPEN || py_forked(self));
}

static PyObject *client_end(py_client *self, PyObject *args)
{
    const char *reason = NULL;
    return PyArg_ParseTuple(args, "|y", &reason) ? py_end(self, reason) : NULL;
}

static void client_free(py_client *self)
{
    Py_XDECREF(self->registered);
    py_delete(self);
}

static PyMethodDef methods[] = {PY_METHOD("place", client_place, METH_NOARGS),
                                PY_METHOD("closed", client_closed, METH_NOARGS),
                                PY_METHOD("declare", py_declare, METH_VARARGS),
                                PY_METHOD("declare_table", py_declare_table, METH_VARARGS),
                                PY_METHOD("put_array", py_put_array, METH_VARARGS),
                                PY_METHOD("describe_array", py_describe_array, METH_VARARGS),
                                PY_METHOD("get_array", py_get_array, METH_VARARGS),
                                PY_METHOD("alias_array", py_alias_array, METH_VARARGS),
                                PY_METHOD("remove_array", py_remove_array, METH_VARARGS),
                                PY_METHOD("barrier", client_barrier, METH_NOARGS),
                                PY_METHOD("all_reduce", client_all_reduce, METH_VARARGS),
                                PY_METHOD("round", py_round, METH_NOARGS),
                                PY_METHOD("round_sites", py_round_sites, METH_NOARGS),
                                PY_METHOD("end_iteration", client_end_iteration, METH_NOARGS),
                                PY_METHOD("log", client_log, METH_VARARGS),
                                PY_METHOD("set_unsaved", client_set_unsaved, METH_VARARGS),
                                PY_METHOD("save_wanted", client_save_wanted, METH_NOARGS),
                                PY_METHOD("checkpoint", client_checkpoint, METH_VARARGS),
                                PY_METHOD("attach", client_attach, METH_VARARGS),
                                PY_METHOD("attached", client_attached, METH_NOARGS),
                                PY_METHOD("alloc", py_alloc, METH_VARARGS),
                                PY_METHOD("register", py_register, METH_VARARGS),
                                PY_METHOD("unregister", py_unregister, METH_VARARGS),
                                PY_METHOD("end", client_end, METH_VARARGS),
                                {0}};

static PyType_Slot slots[] = {{Py_tp_dealloc, client_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec py_client_spec = {"gradwire._native.Client", sizeof(py_client), 0, PY_NO_CONSTRUCTOR,
                              slots};
