#include "client/python/native/memory.h"

#include "client/api/memory.h"
#include "client/python/native/blocking.h"
#include "client/python/native/errors.h"
#include "client/python/native/view.h"
#include "common/os/pages.h"

PyTypeObject *py_pages_type;

/* Memory from gw_alloc(). Arrays over it may outlive the client. */
typedef struct py_pages {
    PyObject ob_base;
    py_client *client; /* once it has pages */
    void *base;
    Py_ssize_t bytes;
} py_pages;

static size_t mapped_bytes(const py_pages *self)
{
    return self->bytes ? (size_t)self->bytes : 1;
}

static PyObject *register_range(py_client *client, void *base, size_t bytes)
{
    py_call call;
    if (!py_block(&call, client))
        return NULL;
    return py_unblock(&call, gw_register(client->client, base, bytes));
}

PyObject *py_alloc(py_client *client, PyObject *args)
{
    Py_ssize_t bytes;
    py_pages *self = PyArg_ParseTuple(args, "n", &bytes) ? py_new(py_pages_type) : NULL;
    if (!self)
        return NULL;
    self->bytes = bytes;
    py_call call;
    PyObject *outcome =
        py_block(&call, client)
            ? py_unblock(&call, gw_alloc_lasting(client->client, mapped_bytes(self), &self->base))
            : NULL;
    if (!outcome) {
        Py_DECREF(self);
        return NULL;
    }
    Py_DECREF(outcome);
    self->client = (py_client *)Py_NewRef((PyObject *)client);
    return (PyObject *)self;
}

/*
 * While the client is closing, the pages stay mapped: it still has them registered, and would
 * mistake a new mapping at their address for them.
 */
static void pages_free(py_pages *self)
{
    if (self->client && py_try_enter(self->client)) {
        gw_free(self->client->client, self->base);
        py_leave(self->client);
    } else if (self->client && (self->client->state == PY_CLOSED || py_forked(self->client))) {
        gw_pages_unmap(self->base, mapped_bytes(self));
    }
    Py_XDECREF((PyObject *)self->client);
    py_delete(self);
}

static int pages_buffer(py_pages *self, Py_buffer *buffer, int flags)
{
    return PyBuffer_FillInfo(buffer, (PyObject *)self, self->base, self->bytes, false, flags);
}

static PyType_Slot slots[] = {{Py_tp_dealloc, pages_free}, {Py_bf_getbuffer, pages_buffer}, {0}};

PyType_Spec py_pages_spec = {"gradwire._native.Pages", sizeof(py_pages), 0, PY_NO_CONSTRUCTOR,
                             slots};

/* ---- The program's own arrays, which the client keeps alive while they are registered ---- */

PyObject *py_register(py_client *client, PyObject *args)
{
    py_view *view;
    if (!PyArg_ParseTuple(args, "O!", py_view_type, &view) ||
        !py_view_check(view, true, "the array to register", NULL))
        return NULL;
    if (!view->bytes)
        return py_outcome(GW_OK);
    PyObject *address = PyLong_FromVoidPtr(view->data);
    PyObject *outcome = address ? register_range(client, view->data, view->bytes) : NULL;
    if (outcome && PyDict_SetItem(client->registered, address, (PyObject *)view)) {
        Py_INCREF((PyObject *)view);
        Py_CLEAR(outcome);
    }
    Py_XDECREF(address);
    return outcome;
}

static PyObject *unregister(py_client *client, void *base, PyObject *address)
{
    if (!py_enter(client))
        return NULL;
    bool known = PyDict_GetItem(client->registered, address);
    gw_status status = known ? gw_unregister(client->client, base) : GW_OK;
    py_leave(client);
    if (!known)
        return py_fail(GW_ERR_INVALID, "the array was not given to register(); one from alloc() "
                                       "is freed with its last reference");
    if (!status && PyDict_DelItem(client->registered, address))
        return NULL;
    return py_outcome(status);
}

PyObject *py_unregister(py_client *client, PyObject *args)
{
    py_view *view;
    if (!PyArg_ParseTuple(args, "O!", py_view_type, &view))
        return NULL;
    if (!view->bytes)
        return py_outcome(GW_OK);
    PyObject *address = PyLong_FromVoidPtr(view->data);
    PyObject *outcome = address ? unregister(client, view->data, address) : NULL;
    Py_XDECREF(address);
    return outcome;
}
