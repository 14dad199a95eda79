/* The methods of a Client for registered memory, and Pages, the buffer that alloc() returns. */
#ifndef GW_CLIENT_PYTHON_NATIVE_MEMORY_H
#define GW_CLIENT_PYTHON_NATIVE_MEMORY_H

#include "client/python/native/client.h"

extern PyType_Spec py_pages_spec;
extern PyTypeObject *py_pages_type;

PyObject *py_alloc(py_client *client, PyObject *args);
PyObject *py_register(py_client *client, PyObject *args);
PyObject *py_unregister(py_client *client, PyObject *args);

#endif
