#include "client/python/native/blocking.h"

#include "client/python/native/errors.h"
#include "client/python/native/life.h"

bool py_block(py_call *call, py_client *client)
{
    if (!py_enter(client))
        return false;
    py_call_begin(call, client);
    return true;
}

PyObject *py_unblock(py_call *call, gw_status status)
{
    py_client *client = call->client;
    py_leave(client);
    py_call_end(call);
    if (!client->aborting) /* after a handler's exception, the job stays open for reading */
        return PyErr_Occurred() ? NULL : py_outcome(status);

    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *ended = py_end(client, "a wait was interrupted");
    Py_XDECREF(ended);
    if (type)
        PyErr_Restore(type, value, traceback);
    else if (ended)
        py_fail(GW_ERR_INTERRUPTED, "this trainer aborted during the call: %s", client->reason);
    return NULL;
}
