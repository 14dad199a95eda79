/* Checksums of many spans of host memory in one call. */
#include "client/python/native/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "client/python/native/errors.h"

/* The result is the same on every processor. */
static uint64_t xxh3(const void *data, size_t bytes)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return py_xxh3_avx2(data, bytes);
#endif
    return XXH3_64bits(data, bytes);
}

static bool replace_addresses(uint64_t *addresses, const uint64_t *sizes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const void *data = sizes[i] ? (const void *)(uintptr_t)addresses[i] : "";
        if (!data)
            return false;
        addresses[i] = xxh3(data, sizes[i]);
    }
    return true;
}

PyObject *py_checksum(PyObject *module, PyObject *args)
{
    Py_buffer buffer;
    (void)module;
    if (!PyArg_ParseTuple(args, "w*", &buffer))
        return NULL;
    uint64_t *words = buffer.buf;
    size_t count = (size_t)buffer.len / (2 * sizeof *words);
    PyThreadState *thread = PyEval_SaveThread();
    bool done = replace_addresses(words, words + count, count);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&buffer);
    return done ? Py_NewRef(Py_None)
                : py_fail(GW_ERR_INVALID, "a tensor has no memory of its own, as when it is "
                                          "sharded or its storage was freed; use plain tensors");
}
