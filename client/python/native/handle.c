#include "client/python/native/handle.h"

#include "client/python/native/blocking.h"
#include "client/python/native/errors.h"
#include "common/base/numbers.h"

PyTypeObject *py_handle_type;

static const char *const dtype_names[] = {
    [GW_F32] = "float32", [GW_F16] = "float16", [GW_BF16] = "bfloat16", [GW_I64] = "int64"};

bool py_handle_describe(py_handle *self, const char *name, const py_view *values)
{
    self->name = strdup(name);
    self->elements = values->elements;
    if (!self->name)
        return PyErr_NoMemory();
    for (self->dtype = 0; self->dtype < GW_LENGTH(dtype_names); self->dtype++)
        if (strcmp(values->dtype, dtype_names[self->dtype]) == 0)
            return py_view_check(values, true, "values", name);
    return py_fail(
        GW_ERR_INVALID,
        "values for '%s' holds %s; convert it to float32, float16 or bfloat16, or in rounds int64",
        name, values->dtype);
}

bool py_handle_fits(const py_handle *self, const py_view *view, const char *role, bool written,
                    gw_dtype dtype, uint64_t elements)
{
    if (!view)
        return true;
    if (strcmp(view->dtype, dtype_names[dtype]) != 0)
        return py_fail(GW_ERR_INVALID, "%s for '%s' holds %s; convert it to %s", role, self->name,
                       view->dtype, dtype_names[dtype]);
    if (view->elements != elements)
        return py_fail(GW_ERR_INVALID, "%s for '%s' has %llu elements, and must have %llu", role,
                       self->name, (unsigned long long)view->elements,
                       (unsigned long long)elements);
    return py_view_check(view, written, role, self->name);
}

bool py_handle_enter(py_handle *self)
{
    if (!self->tensor)
        return py_fail(GW_ERR_INVALID, "'%s' has been dropped; declare it again", self->name);
    return py_enter(self->client);
}

bool py_handle_enter_with(py_handle *self, const py_view *in, const py_view *out)
{
    in = in && in->on_device ? in : NULL;
    out = out && out->on_device ? out : NULL;
    if (in && out && in->stream != out->stream)
        return py_fail(GW_ERR_INVALID,
                       "grad and out for '%s' are on different streams; push and pull separately",
                       self->name);
    if (!py_handle_enter(self))
        return false;
    gw_status status = in || out ? gw_set_stream(self->tensor, (in ? in : out)->stream) : GW_OK;
    if (status)
        py_leave(self->client);
    return !status || py_outcome(status);
}

bool py_handle_block(py_handle *self, py_call *call, const py_view *view)
{
    if (!py_handle_enter_with(self, view, NULL))
        return false;
    self->blocked++;
    py_call_begin(call, self->client);
    return true;
}

PyObject *py_handle_unblock(py_handle *self, py_call *call, gw_status status)
{
    PyObject *outcome = py_unblock(call, status);
    self->blocked--;
    return outcome;
}
