#include "client/python/native/arrays.h"

#include "client/api/arrays.h"
#include "client/python/native/blocking.h"
#include "client/python/native/errors.h"
#include "client/python/native/view.h"

static bool borrow(const py_view *view, bool written, const char *name, gw_array_buffer *buffer)
{
    const char *role = written ? "out" : "data";
    *buffer = (gw_array_buffer){view->data, view->bytes, view->stream};
    if (strcmp(view->dtype, "uint8") != 0)
        return py_fail(GW_ERR_INVALID, "%s for '%s' holds %s; view its bytes as uint8", role, name,
                       view->dtype);
    return py_view_check(view, written, role, name);
}

static bool read_layout(const char *dtype, PyObject *shape, gw_spec *array)
{
    array->dtype = gw_dtype_parse(dtype);
    if (array->dtype == GW_UNKNOWN_DTYPE)
        return py_fail(GW_ERR_INVALID,
                       "'%s' has the type '%s'; name one as safetensors does, such as F32 or U8",
                       array->name, dtype);
    array->ndim = (uint32_t)Py_MIN(PyTuple_Size(shape), GW_MAX_DIMS + 1);
    for (uint32_t i = 0; i < array->ndim && i < GW_MAX_DIMS && !PyErr_Occurred(); i++)
        array->shape[i] = PyLong_AsUnsignedLongLong(PyTuple_GetItem(shape, i));
    if (!PyErr_Occurred())
        return true;
    PyErr_Clear();
    return py_fail(GW_ERR_INVALID, "the shape of '%s' must be whole numbers from 0, not %R",
                   array->name, shape);
}

PyObject *py_put_array(py_client *client, PyObject *args)
{
    gw_spec array = {0};
    gw_array_buffer from;
    const char *dtype;
    py_view *data;
    PyObject *shape;
    py_call call;
    if (!PyArg_ParseTuple(args, "yO!yO!", &array.name, py_view_type, &data, &dtype, &PyTuple_Type,
                          &shape) ||
        !read_layout(dtype, shape, &array) || !borrow(data, false, array.name, &from) ||
        !py_block(&call, client))
        return NULL;
    return py_unblock(&call, gw_array_put(client->client, &array, from));
}

static PyObject *layout_of(const gw_spec *array)
{
    PyObject *shape = PyTuple_New(array->ndim);
    for (uint32_t i = 0; shape && i < array->ndim; i++) {
        PyObject *extent = PyLong_FromUnsignedLongLong(array->shape[i]);
        if (!extent || PyTuple_SetItem(shape, i, extent))
            Py_CLEAR(shape);
    }
    return Py_BuildValue("sN", gw_dtype_code(array->dtype), shape);
}

PyObject *py_describe_array(py_client *client, PyObject *args)
{
    gw_spec array;
    py_call call;
    if (!PyArg_ParseTuple(args, "y", &array.name) || !py_block(&call, client))
        return NULL;
    gw_status status = gw_array_describe(client->client, &array);
    PyObject *none = py_unblock(&call, status == GW_ERR_NO_VALUES ? GW_OK : status);
    if (!none || status)
        return none;
    Py_DECREF(none);
    return layout_of(&array);
}

PyObject *py_get_array(py_client *client, PyObject *args)
{
    gw_spec array;
    gw_array_buffer to;
    py_view *out;
    py_call call;
    if (!PyArg_ParseTuple(args, "yO!", &array.name, py_view_type, &out) ||
        !borrow(out, true, array.name, &to) || !py_block(&call, client))
        return NULL;
    return py_unblock(&call, gw_array_get(client->client, &array, to));
}

PyObject *py_alias_array(py_client *client, PyObject *args)
{
    const char *name, *target;
    py_call call;
    if (!PyArg_ParseTuple(args, "yy", &name, &target) || !py_block(&call, client))
        return NULL;
    return py_unblock(&call, gw_array_alias(client->client, name, target));
}

PyObject *py_remove_array(py_client *client, PyObject *args)
{
    const char *name;
    py_call call;
    if (!PyArg_ParseTuple(args, "y", &name) || !py_block(&call, client))
        return NULL;
    return py_unblock(&call, gw_array_remove(client->client, name));
}
