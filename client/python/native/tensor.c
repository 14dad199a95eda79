#include "client/python/native/tensor.h"

#include <stdlib.h>

#include "client/python/native/blocking.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"
#include "client/python/native/request.h"
#include "client/python/native/table.h"
#include "client/python/native/view.h"
#include "common/proto/wire.h"

/* The first argument of Handle.start(). _tensor.py has the same numbers. */
typedef enum {
    PUSH,
    PULL,
    EXCHANGE,
    STAGE,
    APPLY,
    DISCARD,
    PULL_MEAN,
    REPLACE_MEAN,
    WRITE
} move_kind;

/* ---- Declaring ---- */

/* A tensor that gets no initial values is dropped, so that its name can be declared again. */
static PyObject *declare(py_handle *self, const py_view *values, const char *settings, bool pull)
{
    char failure[GW_ERROR_BYTES];
    py_call call;
    if (!py_block(&call, self->client))
        return NULL;
    gw_status status =
        gw_declare(self->client->client, self->name, self->dtype, (size_t)values->ndim,
                   (const uint64_t *)values->shape, settings, &self->tensor);
    if (!status && values->on_device)
        status = gw_set_stream(self->tensor, values->stream);
    if (!status && pull)
        status = gw_init(self->tensor, values->data);
    snprintf(failure, sizeof failure, "%s", gw_last_error());
    if (status && status != GW_ERR_INTERRUPTED && self->tensor)
        gw_drop(self->tensor);
    PyObject *outcome = py_unblock(&call, GW_OK);
    if (outcome && status) {
        Py_DECREF(outcome);
        return py_fail(status, "%s", failure);
    }
    return outcome;
}

PyObject *py_declare(py_client *client, PyObject *args)
{
    const char *name, *settings;
    py_view *values;
    int pull;
    if (!PyArg_ParseTuple(args, "yO!yp", &name, py_view_type, &values, &settings, &pull))
        return NULL;
    py_handle *self = py_new(py_handle_type);
    if (!self)
        return NULL;
    self->client = (py_client *)Py_NewRef((PyObject *)client);
    PyObject *outcome =
        py_handle_describe(self, name, values) ? declare(self, values, settings, pull) : NULL;
    if (!outcome)
        Py_CLEAR(self);
    Py_XDECREF(outcome);
    return (PyObject *)self;
}

static PyObject *handle_drop(py_handle *self, PyObject *unused)
{
    gw_tensor *tensor = self->tensor;
    py_call call;
    (void)unused;
    if (self->blocked)
        return py_fail(GW_ERR_BUSY, "another thread is using '%s'; drop it afterwards", self->name);
    if (!py_handle_enter(self))
        return NULL;
    self->tensor = NULL;
    py_call_begin(&call, self->client);
    gw_status status = gw_drop(tensor);
    PyObject *outcome = py_unblock(&call, status);
    if (status)
        self->tensor = tensor;
    return outcome;
}

/* ---- Steps ---- */

static gw_status start(gw_tensor *tensor, move_kind kind, const void *grad, double number,
                       void *out, gw_request **request)
{
    switch (kind) {
    case PUSH:
        return gw_push(tensor, grad, number, request);
    case PULL:
        return gw_pull(tensor, out, request);
    case EXCHANGE:
        return gw_exchange(tensor, grad, number, out, request);
    case STAGE:
        return gw_stage(tensor, grad, number, request);
    case APPLY:
        return gw_apply(tensor, number, out, request);
    case PULL_MEAN:
        return gw_pull_mean(tensor, out, request);
    case REPLACE_MEAN:
        return gw_replace_mean(tensor, grad, request);
    case WRITE:
        return gw_write(tensor, grad, request);
    default:
        return gw_discard(tensor, request);
    }
}

/* The request keeps the tuple of arguments alive, and so the arrays. */
static PyObject *handle_start(py_handle *self, PyObject *args)
{
    int kind;
    double number;
    py_view *grad, *out;
    PyObject *result;
    gw_request *started;
    if (!PyArg_ParseTuple(args, "iO&dO&O", &kind, py_view_or_none, &grad, &number, py_view_or_none,
                          &out, &result) ||
        !py_handle_fits(self, grad, kind == WRITE ? "values" : "grad", false, self->dtype,
                        self->elements) ||
        !py_handle_fits(self, out, "out", true, self->dtype, self->elements))
        return NULL;
    py_requests_reap(self->client, 2);
    py_request *request = py_request_new(self->client, args, result);
    PyObject *outcome = NULL;
    if (request && py_handle_enter_with(self, grad, out)) {
        gw_status status = start(self->tensor, (move_kind)kind, grad ? grad->data : NULL, number,
                                 out ? out->data : NULL, &started);
        py_leave(self->client);
        outcome = status ? py_outcome(status) : py_request_started(request, started);
    }
    Py_XDECREF((PyObject *)request);
    return outcome;
}

static PyObject *handle_step(py_handle *self, PyObject *unused)
{
    (void)unused;
    if (!py_handle_enter(self))
        return NULL;
    uint64_t step = gw_step(self->tensor);
    py_leave(self->client);
    return PyLong_FromUnsignedLongLong(step);
}

static PyObject *handle_grad_norm(py_handle *self, PyObject *unused)
{
    (void)unused;
    if (!py_handle_enter(self))
        return NULL;
    double norm = gw_grad_norm(self->tensor);
    py_leave(self->client);
    return PyFloat_FromDouble(norm);
}

static PyObject *handle_has_mean(py_handle *self, PyObject *unused)
{
    (void)unused;
    if (!py_handle_enter(self))
        return NULL;
    bool has_mean = gw_has_mean(self->tensor);
    py_leave(self->client);
    return PyBool_FromLong(has_mean);
}

/* ---- Settings and state ---- */

static PyObject *handle_set(py_handle *self, PyObject *args)
{
    const char *settings;
    if (!PyArg_ParseTuple(args, "y", &settings) || !py_handle_enter(self))
        return NULL;
    gw_status status = gw_set(self->tensor, settings);
    py_leave(self->client);
    return py_outcome(status);
}

static PyObject *handle_get(py_handle *self, PyObject *args)
{
    const char *name;
    char text[1024];
    if (!PyArg_ParseTuple(args, "y", &name) || !py_handle_enter(self))
        return NULL;
    gw_status status = gw_get(self->tensor, name, text, sizeof text);
    py_leave(self->client);
    return status ? py_outcome(status) : PyUnicode_DecodeFSDefault(text);
}

static PyObject *handle_move_state(py_handle *self, PyObject *args)
{
    const char *name;
    py_view *view;
    int reading;
    py_call call;
    if (!PyArg_ParseTuple(args, "yO!p", &name, py_view_type, &view, &reading))
        return NULL;
    bool count = strcmp(name, "step") == 0;
    if (!py_handle_fits(self, view, reading ? "out" : "values", reading, GW_F32,
                        count ? 1 : self->elements) ||
        !py_handle_block(self, &call, view))
        return NULL;
    return py_handle_unblock(self, &call,
                             reading ? gw_read_state(self->tensor, name, view->data)
                                     : gw_write_state(self->tensor, name, view->data));
}

static void handle_free(py_handle *self)
{
    free(self->name);
    Py_DECREF(self->client);
    py_delete(self);
}

static PyMethodDef methods[] = {PY_METHOD("drop", handle_drop, METH_NOARGS),
                                PY_METHOD("start", handle_start, METH_VARARGS),
                                PY_METHOD("step", handle_step, METH_NOARGS),
                                PY_METHOD("grad_norm", handle_grad_norm, METH_NOARGS),
                                PY_METHOD("has_mean", handle_has_mean, METH_NOARGS),
                                PY_METHOD("set", handle_set, METH_VARARGS),
                                PY_METHOD("get", handle_get, METH_VARARGS),
                                PY_METHOD("move_state", handle_move_state, METH_VARARGS),
                                PY_METHOD("start_rows", py_start_rows, METH_VARARGS),
                                PY_METHOD("write_rows", py_write_rows, METH_VARARGS),
                                PY_METHOD("count_rows", py_count_rows, METH_NOARGS),
                                {0}};

static PyType_Slot slots[] = {{Py_tp_dealloc, handle_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec py_handle_spec = {"gradwire._native.Handle", sizeof(py_handle), 0, PY_NO_CONSTRUCTOR,
                              slots};
