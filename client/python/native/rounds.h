/* The methods of a Client that report on mode=rounds. */
#ifndef GW_CLIENT_PYTHON_NATIVE_ROUNDS_H
#define GW_CLIENT_PYTHON_NATIVE_ROUNDS_H

#include "client/python/native/client.h"

PyObject *py_round(py_client *client, PyObject *unused);

/* Returns (round, [(rank, weight), ...]), or None before the first round has closed. */
PyObject *py_round_sites(py_client *client, PyObject *unused);

#endif
