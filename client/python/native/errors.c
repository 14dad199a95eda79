#include "client/python/native/errors.h"

#include <stdarg.h>

#include <gradwire.h>

static PyObject *error_type;

bool py_errors_init(void)
{
    PyObject *errors = PyImport_ImportModule("gradwire._error");
    error_type = errors ? PyObject_GetAttrString(errors, "Error") : NULL;
    Py_XDECREF(errors);
    return error_type;
}

PyObject *py_fail(gw_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    PyObject *text = PyUnicode_FromFormatV(format, args);
    va_end(args);
    PyObject *error =
        text ? PyObject_CallFunction(error_type, "Ns", text, gw_status_name(status)) : NULL;
    if (error)
        PyErr_SetObject(error_type, error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *py_outcome(gw_status status)
{
    return status ? py_fail(status, "%s", gw_last_error()) : Py_NewRef(Py_None);
}
