/* Checksums of host memory, with which gradwire.torch finds the tensors that a script changed. */
#ifndef GW_PYTHON_CHECKSUM_H
#define GW_PYTHON_CHECKSUM_H

#include "client/python/native/object.h"

/*
 * checksum(words): `words` is a writable buffer of N addresses and then N sizes in bytes, all
 * uint64_t. Each address is replaced with the XXH3 of that memory, which the caller keeps alive.
 */
PyObject *py_checksum(PyObject *module, PyObject *args);

/* Exists on x86-64 only. */
__attribute__((nonnull)) uint64_t py_xxh3_avx2(const void *data, size_t bytes);

#endif
