/*
 * gradwire._native: the library's handles as Python objects. Whatever decides how long memory
 * lives is here and not in Python, where KeyboardInterrupt can strike between any two lines.
 * The GIL guards every field that is not atomic.
 */
#ifndef GW_PYTHON_NATIVE_H
#define GW_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <gradwire.h>

#include "common/base/list.h"

typedef enum { PY_OPEN, PY_ENDING, PY_CLOSED } py_stage;

/* An open client owns a reference to itself, so that it lasts until the process exits. */
typedef struct py_client {
    PyObject ob_base;
    gw_client *client;
    gw_link link;
    unsigned fork_depth;
    _Atomic py_stage stage;
    _Atomic size_t calls;  /* inside the library */
    _Atomic bool aborting; /* interrupts those calls */
    size_t pollers;        /* threads that have yet to note what they learned of a request */
    char reason[1024];
    unsigned long ender;  /* the thread that is closing it */
    gw_link requests;     /* the unfinished ones, each with a reference */
    PyObject *registered; /* address: View */
} py_client;

/* An array's memory, which stays where it is while this object lives. */
typedef struct py_view {
    PyObject ob_base;
    PyObject *capsule, *keep;
    Py_buffer buffer; /* if there is no capsule */
    void *data;
    int ndim;
    const int64_t *shape;
    uint64_t elements, bytes;
    char dtype[24];
    bool contiguous, writable, on_device;
    void *stream;
} py_view;

/* A tensor or a table. */
typedef struct py_handle {
    PyObject ob_base;
    py_client *client;
    gw_tensor *tensor; /* NULL once it is dropped */
    char *name;
    gw_dtype dtype;
    uint64_t elements; /* of a table: in one row */
    size_t blocked;    /* calls */
} py_handle;

/* A call that blocks in the library. They nest when a signal handler makes one. */
typedef struct py_call {
    py_client *client;
    PyThreadState *thread;
    struct py_call *outer;
} py_call;

extern PyType_Spec py_client_spec, py_handle_spec, py_request_spec, py_view_spec, py_pages_spec;
extern PyTypeObject *py_client_type, *py_handle_type, *py_request_type, *py_view_type,
    *py_pages_type;

/* module.c. The first two raise gradwire.Error and return NULL. */
PyObject *py_fail(gw_status status, const char *format, ...);
PyObject *py_outcome(gw_status status); /* None for GW_OK */
void *py_new(PyTypeObject *type);
void py_delete(void *object);

/* calls.c: between entering and leaving, the client cannot be freed. */
bool py_forked(const py_client *client);
bool py_try_enter(py_client *client);
bool py_enter(py_client *client); /* false: raised */
void py_leave(py_client *client);
PyObject *py_refuse(const py_client *client);
void py_call_begin(py_call *call, py_client *client); /* releases the GIL */
void py_call_end(py_call *call);
bool py_in_call(const py_client *client);
/* Enters and begins; then leaves, ends and gives the outcome. */
bool py_block(py_call *call, py_client *client);
PyObject *py_unblock(py_call *call, gw_status status);
void py_nap(void);

/* life.c */
PyObject *py_connect(PyObject *module, PyObject *args);
PyObject *py_end(py_client *client, const char *reason); /* NULL closes */
PyObject *py_set_exit_reason(PyObject *module, PyObject *args);

/* request.c */
typedef struct py_request py_request;
/* `keep` lives until the request ends, and wait() returns `result`. */
py_request *py_request_new(py_client *client, PyObject *keep, PyObject *result);
PyObject *py_request_started(py_request *self, gw_request *started);
/* Lets go of the finished requests that the program has dropped, among the next `count`. */
void py_requests_reap(py_client *client, size_t count);
/* These end every request: before the library frees the client, or after. */
void py_requests_collect(py_client *client);
void py_requests_cancel(py_client *client);

/* view.c */
bool py_view_check(const py_view *view, bool written, const char *role, const char *tensor);
PyObject *py_label_bfloat16(PyObject *module, PyObject *capsule);

/* rounds.c: methods of the client */
PyObject *py_round(py_client *client, PyObject *unused);
PyObject *py_round_sites(py_client *client, PyObject *unused); /* None before the first */

/* arrays.c: methods of the client */
PyObject *py_put_array(py_client *client, PyObject *args);
PyObject *py_describe_array(py_client *client, PyObject *args); /* None if there is no such name */
PyObject *py_get_array(py_client *client, PyObject *args);
PyObject *py_alias_array(py_client *client, PyObject *args);
PyObject *py_remove_array(py_client *client, PyObject *args);

/* handle.c. Those that return false have raised. */
bool py_handle_enter(py_handle *self);
bool py_handle_fits(const py_handle *self, const py_view *view, const char *role, bool written,
                    gw_dtype dtype, uint64_t elements);
bool py_handle_block(py_handle *self, py_call *call, const py_view *view);
PyObject *py_handle_unblock(py_handle *self, py_call *call, gw_status status);
int py_view_or_none(PyObject *object, py_view **view);

/* table.c: methods of a table's handle */
PyObject *py_start_rows(py_handle *self, PyObject *args);
PyObject *py_write_rows(py_handle *self, PyObject *args);
PyObject *py_count_rows(py_handle *self, PyObject *unused);

/* handle.c, table.c and memory.c: methods of the client */
PyObject *py_declare_table(py_client *client, PyObject *args);
PyObject *py_declare(py_client *client, PyObject *args);
PyObject *py_alloc(py_client *client, PyObject *args);
PyObject *py_register(py_client *client, PyObject *args);
PyObject *py_unregister(py_client *client, PyObject *args);

#define PY_METHOD(name, function, flags)                                                           \
    {                                                                                              \
        name, (PyCFunction)(void (*)(void))(function), flags, NULL                                 \
    }
#define PY_SEALED (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

#endif
