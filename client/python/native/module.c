/* The module, and its errors. */
#include "client/python/native/native.h"

PyTypeObject *py_client_type, *py_handle_type, *py_request_type, *py_view_type, *py_pages_type;
static PyObject *error_type;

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

void *py_new(PyTypeObject *type)
{
    return PyType_GenericAlloc(type, 0);
}

void py_delete(void *object)
{
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module)
{
    PyObject *errors = PyImport_ImportModule("gradwire._error");
    error_type = errors ? PyObject_GetAttrString(errors, "Error") : NULL;
    Py_XDECREF(errors);
    return error_type && add_type(module, &py_client_spec, &py_client_type) &&
           add_type(module, &py_handle_spec, &py_handle_type) &&
           add_type(module, &py_request_spec, &py_request_type) &&
           add_type(module, &py_view_spec, &py_view_type) &&
           add_type(module, &py_pages_spec, &py_pages_type) &&
           PyModule_AddStringConstant(module, "version", gw_version()) == 0;
}

static PyMethodDef functions[] = {PY_METHOD("connect", py_connect, METH_VARARGS),
                                  PY_METHOD("set_exit_reason", py_set_exit_reason, METH_VARARGS),
                                  PY_METHOD("label_bfloat16", py_label_bfloat16, METH_O),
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
