/* The methods of a Client for stored arrays. */
#ifndef GW_CLIENT_PYTHON_NATIVE_ARRAYS_H
#define GW_CLIENT_PYTHON_NATIVE_ARRAYS_H

#include "client/python/native/client.h"

PyObject *py_put_array(py_client *client, PyObject *args);
PyObject *py_get_array(py_client *client, PyObject *args);
PyObject *py_alias_array(py_client *client, PyObject *args);
PyObject *py_remove_array(py_client *client, PyObject *args);

/* Returns (dtype, shape), or None if the job has no such name. */
PyObject *py_describe_array(py_client *client, PyObject *args);

#endif
