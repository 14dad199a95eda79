#include "client/python/native/table.h"

#include <string.h>

#include "client/python/native/blocking.h"
#include "client/python/native/errors.h"
#include "client/python/native/request.h"

/* The first argument of Handle.start_rows(). _table.py has the same numbers. */
typedef enum { PULL, PEEK, PUSH } rows_kind;

PyObject *py_declare_table(py_client *client, PyObject *args)
{
    const char *name, *settings;
    Py_ssize_t width;
    py_call call;
    py_handle *self =
        PyArg_ParseTuple(args, "yny", &name, &width, &settings) ? py_new(py_handle_type) : NULL;
    if (!self)
        return NULL;
    self->client = (py_client *)Py_NewRef((PyObject *)client);
    self->name = strdup(name);
    self->elements = (uint64_t)width;
    PyObject *outcome = self->name ? NULL : PyErr_NoMemory();
    if (self->name && py_block(&call, client))
        outcome = py_unblock(
            &call, gw_declare_table(client->client, name, (size_t)width, settings, &self->tensor));
    if (!outcome)
        Py_CLEAR(self);
    Py_XDECREF(outcome);
    return (PyObject *)self;
}

static bool reachable(const py_handle *self, const py_view *view, const char *role, size_t size)
{
    if (view->on_device)
        return py_fail(GW_ERR_INVALID,
                       "%s for '%s' is on a device, and tables take host memory; copy it, as by "
                       "tensor.cpu()",
                       role, self->name);
    if (view->bytes && (uintptr_t)view->data % size)
        return py_fail(GW_ERR_INVALID, "%s for '%s' is not aligned to %zu bytes; pass a copy", role,
                       self->name, size);
    return true;
}

static bool fit(const py_handle *self, const py_view *ids, const py_view *rows, const char *role,
                bool written)
{
    if (!ids || !rows)
        return py_fail(GW_ERR_INVALID, "ids and %s for '%s' go together; give both, or neither",
                       role, self->name);
    if (strcmp(ids->dtype, "int64") != 0 && strcmp(ids->dtype, "uint64") != 0)
        return py_fail(GW_ERR_INVALID, "ids for '%s' holds %s; convert it to int64 or uint64",
                       self->name, ids->dtype);
    return py_view_check(ids, false, "ids", self->name) &&
           reachable(self, ids, "ids", sizeof(uint64_t)) &&
           py_handle_fits(self, rows, role, written, GW_F32, ids->elements * self->elements) &&
           reachable(self, rows, role, sizeof(float));
}

/* An empty array may have no address, but to the library NULL means that there is no gradient. */
static void *address(const py_view *view)
{
    static uint64_t nothing;
    return view->bytes ? view->data : &nothing;
}

static gw_status start(gw_tensor *table, rows_kind kind, const py_view *ids, const py_view *rows,
                       double weight, gw_request **request)
{
    if (!ids)
        return gw_push_rows(table, NULL, 0, NULL, weight, request);
    if (kind == PUSH)
        return gw_push_rows(table, address(ids), ids->elements, address(rows), weight, request);
    return (kind == PEEK ? gw_peek_rows : gw_pull_rows)(table, address(ids), ids->elements,
                                                        address(rows), request);
}

/* The request keeps the tuple of arguments alive, and so the arrays. */
PyObject *py_start_rows(py_handle *self, PyObject *args)
{
    int kind;
    double weight;
    py_view *ids, *rows;
    PyObject *result;
    gw_request *started;
    if (!PyArg_ParseTuple(args, "iO&O&dO", &kind, py_view_or_none, &ids, py_view_or_none, &rows,
                          &weight, &result))
        return NULL;
    if ((ids || rows) && !fit(self, ids, rows, kind == PUSH ? "grads" : "out", kind != PUSH))
        return NULL;
    py_requests_reap(self->client, 2);
    py_request *request = py_request_new(self->client, args, result);
    PyObject *outcome = NULL;
    if (request && py_handle_enter(self)) {
        gw_status status = start(self->tensor, (rows_kind)kind, ids, rows, weight, &started);
        py_leave(self->client);
        outcome = status ? py_outcome(status) : py_request_started(request, started);
    }
    Py_XDECREF((PyObject *)request);
    return outcome;
}

PyObject *py_write_rows(py_handle *self, PyObject *args)
{
    py_view *ids, *rows;
    py_call call;
    if (!PyArg_ParseTuple(args, "O!O!", py_view_type, &ids, py_view_type, &rows) ||
        !fit(self, ids, rows, "rows", false) || !py_handle_block(self, &call, NULL))
        return NULL;
    return py_handle_unblock(
        self, &call, gw_write_rows(self->tensor, address(ids), ids->elements, address(rows)));
}

PyObject *py_count_rows(py_handle *self, PyObject *unused)
{
    uint64_t count = 0;
    py_call call;
    (void)unused;
    if (!py_handle_block(self, &call, NULL))
        return NULL;
    PyObject *outcome = py_handle_unblock(self, &call, gw_count_rows(self->tensor, &count));
    if (!outcome)
        return NULL;
    Py_DECREF(outcome);
    return PyLong_FromUnsignedLongLong(count);
}
