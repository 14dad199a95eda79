/* The methods of a Handle. No address reaches the library before its array has been checked. */
#ifndef GW_CLIENT_PYTHON_NATIVE_TENSOR_H
#define GW_CLIENT_PYTHON_NATIVE_TENSOR_H

#include "client/python/native/client.h"

extern PyType_Spec py_handle_spec;

/* Client.declare(name, values, settings, pull): returns a Handle. */
PyObject *py_declare(py_client *client, PyObject *args);

#endif
