/* Connecting, and ending a client: by close(), by abort(), or when the process exits. */
#ifndef GW_CLIENT_PYTHON_NATIVE_LIFE_H
#define GW_CLIENT_PYTHON_NATIVE_LIFE_H

#include "client/python/native/client.h"

/* connect(settings): returns a Client. */
PyObject *py_connect(PyObject *module, PyObject *args);

/* Aborts with `reason`, or closes if that is NULL. Any thread may call it, any number of times. */
PyObject *py_end(py_client *client, const char *reason);

/* set_exit_reason(text): what the job is told if Python then exits with a failure. */
PyObject *py_set_exit_reason(PyObject *module, PyObject *args);

#endif
