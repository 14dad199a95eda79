/*
 * gradwire.Request. The client owns a reference to each until it ends, so its arrays stay alive
 * while the library uses them.
 */
#ifndef GW_CLIENT_PYTHON_NATIVE_REQUEST_H
#define GW_CLIENT_PYTHON_NATIVE_REQUEST_H

#include "client/python/native/client.h"

typedef struct py_request py_request;

extern PyType_Spec py_request_spec;
extern PyTypeObject *py_request_type;

/* `keep` lives until the request ends, and wait() returns `result`. */
py_request *py_request_new(py_client *client, PyObject *keep, PyObject *result);

/* Ties the object to the library's request. Returns a new reference. */
PyObject *py_request_started(py_request *self, gw_request *started);

/*
 * Among the client's next `count` requests, frees those that have ended and that the program has
 * dropped. SIZE_MAX looks at all.
 */
void py_requests_reap(py_client *client, size_t count);

/* Waits for every request. For a close, before the library frees the client. */
void py_requests_collect(py_client *client);

/* Fails every request. For an abort, after the library has freed the client. */
void py_requests_cancel(py_client *client);

#endif
