/*
 * The functions and types of gradwire._native, which wraps the library's handles as Python objects.
 *
 * Whatever decides how long memory lives is in this extension and not in Python, where
 * KeyboardInterrupt can strike between any two lines. The GIL guards every field that is not
 * atomic.
 */
#include "client/python/native/object.h"

#include <signal.h>

#include "client/python/native/checksum.h"
#include "client/python/native/client.h"
#include "client/python/native/errors.h"
#include "client/python/native/handle.h"
#include "client/python/native/job.h"
#include "client/python/native/life.h"
#include "client/python/native/memory.h"
#include "client/python/native/request.h"
#include "client/python/native/tensor.h"
#include "client/python/native/view.h"
#include "common/config/options.h"
#include "common/config/spec.h"

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module)
{
    return py_errors_init() && add_type(module, &py_client_spec, &py_client_type) &&
           add_type(module, &py_handle_spec, &py_handle_type) &&
           add_type(module, &py_request_spec, &py_request_type) &&
           add_type(module, &py_view_spec, &py_view_type) &&
           add_type(module, &py_pages_spec, &py_pages_type) &&
           PyModule_AddStringConstant(module, "version", gw_version()) == 0;
}

/* Raises unless the text is valid as a tensor's settings. It needs no job. */
static PyObject *check_settings(PyObject *module, PyObject *args)
{
    (void)module;
    const char *text;
    gw_options options;
    gw_error err;
    if (!PyArg_ParseTuple(args, "y", &text))
        return NULL;
    if (gw_options_parse(text, &options, &err))
        return py_fail(err.status, "%s", err.text);
    Py_RETURN_NONE;
}

/*
 * Changes only Python's handler of a signal. signal.signal() alone would also drop its flags, and
 * any C handler that a library has put in front.
 */
static PyObject *replace_handler(PyObject *module, PyObject *args)
{
    int number;
    PyObject *handler;
    struct sigaction action;
    (void)module;
    if (!PyArg_ParseTuple(args, "iO", &number, &handler))
        return NULL;
    if (sigaction(number, NULL, &action))
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *signals = PyImport_ImportModule("signal");
    PyObject *before =
        signals ? PyObject_CallMethod(signals, "signal", "iO", number, handler) : NULL;
    Py_XDECREF(signals);
    if (before)
        sigaction(number, &action, NULL);
    return before;
}

static PyMethodDef functions[] = {PY_METHOD("connect", py_connect, METH_VARARGS),
                                  PY_METHOD("check_settings", check_settings, METH_VARARGS),
                                  PY_METHOD("set_exit_reason", py_set_exit_reason, METH_VARARGS),
                                  PY_METHOD("replace_handler", replace_handler, METH_VARARGS),
                                  PY_METHOD("label_bfloat16", py_label_bfloat16, METH_O),
                                  PY_METHOD("checksum", py_checksum, METH_VARARGS),
                                  {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gradwire._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
