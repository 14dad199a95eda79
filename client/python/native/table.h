/*
 * The methods for sparse tables. No address reaches the library before its array has been checked.
 */
#ifndef GW_CLIENT_PYTHON_NATIVE_TABLE_H
#define GW_CLIENT_PYTHON_NATIVE_TABLE_H

#include "client/python/native/handle.h"

/* Client.declare_table(name, width, settings): returns a Handle. */
PyObject *py_declare_table(py_client *client, PyObject *args);

/* Methods of that Handle. */
PyObject *py_start_rows(py_handle *self, PyObject *args);
PyObject *py_write_rows(py_handle *self, PyObject *args);
PyObject *py_count_rows(py_handle *self, PyObject *unused);

#endif
