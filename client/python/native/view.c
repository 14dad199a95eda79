#include "client/python/native/view.h"

#include <string.h>

#include "client/device/loader.h"
#include "client/python/native/dlpack.h"
#include "client/python/native/errors.h"
#include "common/base/list.h"

PyTypeObject *py_view_type;

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "shapes are read in place");

/* ---- DLPack. A capsule stays unconsumed, so its own destructor releases the array. ---- */

static dl_tensor *open_capsule(PyObject *capsule, uint64_t *flags)
{
    *flags = 0;
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned"))
        return PyCapsule_GetPointer(capsule, "dltensor");
    dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned->major != 1) {
        PyErr_Format(PyExc_BufferError, "it uses DLPack %u, and gradwire knows version 1",
                     versioned->major);
        return NULL;
    }
    *flags = versioned->flags;
    return &versioned->tensor;
}

static void name_dtype(py_view *self, unsigned code, size_t bits, unsigned lanes)
{
    static const char *const kinds[] = {"int",    "uint",    "float", "opaque",
                                        "bfloat", "complex", "bool"};
    snprintf(self->dtype, sizeof self->dtype, lanes == 1 ? "%s%zu" : "vectors of %s%zu",
             code < GW_LENGTH(kinds) ? kinds[code] : "other", bits);
}

static bool in_c_order(const dl_tensor *tensor)
{
    int64_t expected = 1;
    for (int i = tensor->ndim; tensor->strides && i--; expected *= tensor->shape[i])
        if (tensor->shape[i] != 1 && tensor->strides[i] != expected)
            return false;
    return true;
}

/*
 * Whether a loaded driver knows the address. Any vendor may use DL_EXTENSION, and the library would
 * take memory that no driver knows for host memory.
 */
static bool claimed(const void *address)
{
    gw_place place;
    gw_error err;
    return !address || gw_locate(address, &place, &err) || place.driver;
}

static bool reachable(py_view *self, const dl_tensor *tensor)
{
    int device = tensor->device_type;
    self->on_device = device == DL_CUDA || device == DL_CUDA_MANAGED ||
                      (device == DL_EXTENSION && claimed(tensor->data));
    if (self->on_device || device == DL_CPU || device == DL_CUDA_HOST)
        return true;
    return PyErr_Format(PyExc_BufferError,
                        "it is on DLPack device type %d, and gradwire reaches only host, CUDA and "
                        "Ascend memory",
                        device);
}

static bool read_capsule(py_view *self, PyObject *capsule)
{
    uint64_t flags;
    const dl_tensor *tensor = open_capsule(capsule, &flags);
    if (!tensor || !reachable(self, tensor))
        return false;
    self->capsule = Py_NewRef(capsule);
    self->data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    self->ndim = tensor->ndim;
    self->shape = tensor->shape;
    self->elements = 1;
    for (int i = 0; i < tensor->ndim; i++)
        self->elements *= (uint64_t)tensor->shape[i];
    self->bytes = self->elements * tensor->bits * tensor->lanes / 8;
    self->contiguous = !self->elements || in_c_order(tensor);
    self->writable = !(flags & (DL_READ_ONLY | DL_COPIED));
    name_dtype(self, tensor->code, tensor->bits, tensor->lanes);
    return true;
}

PyObject *py_label_bfloat16(PyObject *module, PyObject *capsule)
{
    uint64_t flags;
    dl_tensor *tensor = open_capsule(capsule, &flags);
    (void)module;
    if (tensor && tensor->code == DL_UINT && tensor->bits == 16)
        tensor->code = DL_BFLOAT;
    return tensor ? Py_NewRef(capsule) : NULL;
}

/* ---- The buffer protocol ---- */

static void name_format(py_view *self, const char *format, size_t bits)
{
    static const char *const letters[] = {
        [DL_INT] = "bhilqn", [DL_UINT] = "BHILQN", [DL_FLOAT] = "efdg"};
    if (*format == '>' || *format == '!') {
        snprintf(self->dtype, sizeof self->dtype, "big-endian values");
        return;
    }
    format += strspn(format, "@=<");
    for (unsigned code = 0; code < GW_LENGTH(letters); code++) {
        if (*format && !format[1] && strchr(letters[code], *format)) {
            name_dtype(self, code, bits, 1);
            return;
        }
    }
    snprintf(self->dtype, sizeof self->dtype, "format '%.12s'", format);
}

static bool read_buffer(py_view *self, PyObject *source)
{
    const Py_buffer *buffer = &self->buffer;
    if (PyObject_GetBuffer(source, &self->buffer, PyBUF_FULL_RO))
        return false;
    self->data = buffer->buf;
    self->ndim = buffer->ndim;
    self->shape = (const int64_t *)buffer->shape;
    self->bytes = (uint64_t)buffer->len;
    self->elements = buffer->itemsize ? self->bytes / (uint64_t)buffer->itemsize : 0;
    self->contiguous = PyBuffer_IsContiguous(buffer, 'C');
    self->writable = !buffer->readonly;
    name_format(self, buffer->format ? buffer->format : "B", (size_t)buffer->itemsize * 8);
    return true;
}

/* ---- The object ---- */

bool py_view_check(const py_view *view, bool written, const char *role, const char *tensor)
{
    const char *fault =
        !view->contiguous ? "is not contiguous in C order; pass numpy.ascontiguousarray(array) or "
                            "tensor.contiguous()"
        : written && !view->writable ? "is read-only, and gradwire writes to it; pass a copy"
        : view->bytes && !view->data ? "has no memory of its own; pass a plain, dense array"
                                     : NULL;
    if (fault && tensor)
        py_fail(GW_ERR_INVALID, "%s for '%s' %s", role, tensor, fault);
    else if (fault)
        py_fail(GW_ERR_INVALID, "%s %s", role, fault);
    return !fault;
}

int py_view_or_none(PyObject *object, py_view **view)
{
    *view = Py_IS_TYPE(object, py_view_type) ? (py_view *)object : NULL;
    if (!*view && object != Py_None)
        PyErr_BadArgument();
    return *view || object == Py_None;
}

/* ---- The object ---- */

static PyObject *view_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *source, *keep = NULL;
    unsigned long long stream = 0;
    (void)keywords;
    py_view *self = PyArg_ParseTuple(args, "O|KO", &source, &stream, &keep) ? py_new(type) : NULL;
    if (!self)
        return NULL;
    self->keep = Py_XNewRef(keep);
    self->stream = (void *)(uintptr_t)stream;
    if (!(PyCapsule_CheckExact(source) ? read_capsule(self, source) : read_buffer(self, source)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void view_free(py_view *self)
{
    Py_XDECREF(self->capsule);
    Py_XDECREF(self->keep);
    PyBuffer_Release(&self->buffer);
    py_delete(self);
}

static PyObject *view_shape(py_view *self, void *unused)
{
    PyObject *shape = PyTuple_New(self->ndim);
    (void)unused;
    for (int i = 0; shape && i < self->ndim; i++) {
        PyObject *extent = PyLong_FromLongLong(self->shape[i]);
        if (!extent || PyTuple_SetItem(shape, i, extent))
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *view_dtype(py_view *self, void *unused)
{
    (void)unused;
    return PyUnicode_FromString(self->dtype);
}

static PyGetSetDef properties[] = {{.name = "shape", .get = (getter)view_shape},
                                   {.name = "dtype", .get = (getter)view_dtype},
                                   {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, view_new}, {Py_tp_dealloc, view_free}, {Py_tp_getset, properties}, {0}};

PyType_Spec py_view_spec = {"gradwire._native.View", sizeof(py_view), 0, Py_TPFLAGS_DEFAULT, slots};
