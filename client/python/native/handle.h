/*
 * The Python object that owns a gw_tensor, dense or a table, and the checks that its methods share.
 * Functions that return false have raised.
 */
#ifndef GW_CLIENT_PYTHON_NATIVE_HANDLE_H
#define GW_CLIENT_PYTHON_NATIVE_HANDLE_H

#include "client/python/native/client.h"
#include "client/python/native/view.h"

typedef struct py_handle {
    PyObject ob_base;
    py_client *client;
    gw_tensor *tensor; /* NULL once it is dropped */
    char *name;
    gw_dtype dtype;
    uint64_t elements; /* of the tensor, or of one row of a table */
    size_t blocked;    /* calls between py_handle_block() and py_handle_unblock() */
} py_handle;

extern PyTypeObject *py_handle_type;

/* Gives a new handle its name, and the type and size of `values`. */
bool py_handle_describe(py_handle *self, const char *name, const py_view *values);

/* Checks an array's type, size and layout. `role` names it in the message. NULL fits. */
bool py_handle_fits(const py_handle *self, const py_view *view, const char *role, bool written,
                    gw_dtype dtype, uint64_t elements);

/* As py_enter(), but also refuses a tensor that has been dropped. */
bool py_handle_enter(py_handle *self);

/* Enters, and puts the tensor on the stream of whichever array is on a device. Both may be NULL. */
bool py_handle_enter_with(py_handle *self, const py_view *in, const py_view *out);

/* As py_block() and py_unblock(). The tensor cannot be dropped between them. */
bool py_handle_block(py_handle *self, py_call *call, const py_view *view);
PyObject *py_handle_unblock(py_handle *self, py_call *call, gw_status status);

#endif
