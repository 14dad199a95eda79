/* Raising gradwire.Error. */
#ifndef GW_CLIENT_PYTHON_NATIVE_ERRORS_H
#define GW_CLIENT_PYTHON_NATIVE_ERRORS_H

#include "client/python/native/object.h"

#include <gradwire/types.h>

/* Looks the exception's type up. Returns false, with an exception set, on failure. */
bool py_errors_init(void);

/* Raises gradwire.Error, and returns NULL. The format is that of PyUnicode_FromFormat(). */
PyObject *py_fail(gw_status status, const char *format, ...);

/* Returns None for GW_OK. Otherwise raises gw_last_error() and returns NULL. */
PyObject *py_outcome(gw_status status);

#endif
