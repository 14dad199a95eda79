/*
 * The Python object that owns a gw_client, and the rules for calling into the library through it. A
 * thread enters the client before a call and leaves it afterwards, and the client is not freed
 * between.
 */
#ifndef GW_CLIENT_PYTHON_NATIVE_CLIENT_H
#define GW_CLIENT_PYTHON_NATIVE_CLIENT_H

#include "client/python/native/object.h"

#include <gradwire.h>

#include "common/base/list.h"

typedef enum { PY_OPEN, PY_ENDING, PY_CLOSED } py_client_state;

/* An open client owns a reference to itself, so that it lasts until the process exits. */
typedef struct py_client {
    PyObject ob_base;
    gw_client *client;
    gw_link link; /* in the list of open clients */
    unsigned fork_depth;
    _Atomic py_client_state state;
    _Atomic size_t calls;  /* threads that have entered and not left */
    _Atomic bool aborting; /* interrupts their calls */
    char reason[1024];     /* for the abort */
    size_t pollers;        /* threads in gw_wait_for(), which have yet to record its result */
    unsigned long ender;   /* the thread that is closing the client */
    gw_link requests;      /* unfinished py_requests, each with a reference */
    PyObject *registered;  /* a dict from address to View, which keeps registered arrays alive */
} py_client;

extern PyTypeObject *py_client_type;

/* A call that blocks in the library. They nest when a signal handler makes one. */
typedef struct py_call {
    py_client *client;
    PyThreadState *thread;
    struct py_call *outer;
} py_call;

/* Whether this process is a fork of the one that connected. */
bool py_forked(const py_client *client);

/* Enters the client, unless it is closing or belongs to the parent of a fork. */
bool py_try_enter(py_client *client);

/* As py_try_enter(), but raises if it returns false. */
bool py_enter(py_client *client);
void py_leave(py_client *client);

/* Raises the reason why the client cannot be entered, and returns NULL. */
PyObject *py_refuse(const py_client *client);

/* Releases the GIL. Until py_call_end(), a signal or an abort interrupts the library's waits. */
void py_call_begin(py_call *call, py_client *client);
void py_call_end(py_call *call);

/* Whether this thread is between py_call_begin() and py_call_end(), as a signal handler may be. */
bool py_in_call(const py_client *client);

/* Sleeps for a millisecond without the GIL. */
void py_nap(void);

#endif
