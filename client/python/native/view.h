/*
 * View: the address, type and shape of an array, read from a DLPack capsule or by the buffer
 * protocol.
 */
#ifndef GW_CLIENT_PYTHON_NATIVE_VIEW_H
#define GW_CLIENT_PYTHON_NATIVE_VIEW_H

#include "client/python/native/object.h"

/* An array's memory, which stays where it is while this object lives. */
typedef struct py_view {
    PyObject ob_base;
    PyObject *capsule, *keep;
    Py_buffer buffer; /* if there is no capsule */
    void *data;
    int ndim;
    const int64_t *shape;
    uint64_t elements, bytes;
    char dtype[24];
    bool contiguous, writable, on_device;
    void *stream;
} py_view;

extern PyType_Spec py_view_spec;
extern PyTypeObject *py_view_type;

/*
 * Raises and returns false unless the array is contiguous, and writable if `written`. `role` and
 * `tensor`, which may be NULL, name it in the message.
 */
bool py_view_check(const py_view *view, bool written, const char *role, const char *tensor);

/* A converter for "O&" in PyArg_ParseTuple(). None gives NULL. */
int py_view_or_none(PyObject *object, py_view **view);

/* label_bfloat16(capsule): marks the elements of a DLPack capsule as bfloat16. */
PyObject *py_label_bfloat16(PyObject *module, PyObject *capsule);

#endif
