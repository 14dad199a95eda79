/* Helpers for the extension's types. Every file includes this first, as Python.h demands. */
#ifndef GW_CLIENT_PYTHON_NATIVE_OBJECT_H
#define GW_CLIENT_PYTHON_NATIVE_OBJECT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PY_METHOD(name, function, flags)                                                           \
    {                                                                                              \
        name, (PyCFunction)(void (*)(void))(function), flags, NULL                                 \
    }
#define PY_NO_CONSTRUCTOR (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* Returns a zeroed object, or NULL with an exception set. */
static inline void *py_new(PyTypeObject *type)
{
    return PyType_GenericAlloc(type, 0);
}

/* The last step of a destructor. An object of a heap type owns a reference to that type. */
static inline void py_delete(void *object)
{
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}

#endif
