/*
 * A library call that may block: `py_block(&call, client) ? py_unblock(&call, gw_barrier(...)) :
 * NULL`.
 */
#ifndef GW_CLIENT_PYTHON_NATIVE_BLOCKING_H
#define GW_CLIENT_PYTHON_NATIVE_BLOCKING_H

#include "client/python/native/client.h"

/* Enters the client and releases the GIL. Returns false if it has raised. */
bool py_block(py_call *call, py_client *client);

/*
 * Takes the GIL back and leaves the client, and then returns as py_outcome() does. If an abort was
 * asked for during the call, carries that out and raises.
 */
PyObject *py_unblock(py_call *call, gw_status status);

#endif
