"""Which arrays pass, with no copy, and which are refused."""

import ctypes
import gc
import sys
import weakref
from array import array

import numpy as np
import pytest
import torch
from harness.reference import assert_same
from prelude import fails, full, when_blocked


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def read_only(values):
    values.flags.writeable = False
    return values


KINDS = {
    "numpy": lambda values: values,
    "memoryview": memoryview,
    "ctypes": lambda values: (ctypes.c_float * 6).from_buffer(values),
    "dlpack": OnlyDLPack,
    "old dlpack": OldDLPack,
    "torch": torch.from_numpy,
    "parameter": lambda values: torch.nn.Parameter(torch.from_numpy(values)),
    "odd strides of extent 1": lambda values: torch.from_numpy(values).as_strided((1, 6), (99, 1)),
}


@pytest.mark.parametrize("wrap", KINDS.values(), ids=list(KINDS))
def test_an_array_is_used_where_it_lies(solo, wrap):
    whole, grad = np.arange(8, dtype=np.float32), np.arange(6, dtype=np.float32) * 2
    w = solo.declare("w", wrap(whole[1:7]), lr=1)
    w.exchange(wrap(grad), wrap(whole[1:7]))
    assert whole.tolist() == [0, 1, 0, -1, -2, -3, -4, 7]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)], ids=str)
def test_torch_tensors_of_each_type_and_shape(solo, dtype, shape):
    w = solo.declare("w", torch.ones(shape, dtype=dtype), lr=torch.tensor(0.5))
    assert (w.shape, f"torch.{w.dtype}") == (shape, str(dtype))
    values = w.exchange(torch.full(shape, 5, dtype=dtype))
    torch.testing.assert_close(values, torch.full(shape, -1.5, dtype=dtype), rtol=0, atol=0)


def test_a_gradient_may_be_read_only_or_unaligned(solo):
    w = solo.declare("w", array("f", [0] * 6), lr=1)
    w.push(read_only(full(1, 6)))
    w.push(OnlyDLPack(read_only(full(2, 6))))
    w.push(np.frombuffer(b"x" + full(4, 6).tobytes(), np.float32, offset=1))
    assert_same(w.pull(), -7)


@pytest.mark.parametrize(
    ("dtype", "settings"), [("float32", {}), ("float16", {}), ("float32", {"wire": "fp16"})]
)
def test_initial_values_and_a_destination_may_be_unaligned_too(solo, dtype, settings):
    def unaligned(value):
        return np.frombuffer(bytearray(b"x" + full(value, 43, dtype).tobytes()), dtype, offset=1)

    w = solo.declare("w", unaligned(1), lr=1, **settings)
    assert_same(w.exchange(unaligned(4), unaligned(0)), -3)


def test_a_request_keeps_the_storage_that_a_tensor_had(pair):
    _, _, mine, theirs = pair
    memory = full(0)
    alive, out = weakref.ref(memory), torch.from_numpy(memory)
    request = mine.exchange(full(1), out, wait=False)
    out.data = torch.zeros(1)
    del memory
    gc.collect()
    assert alive() is not None
    theirs.push(full(1))
    request.wait()
    assert alive() is None


UNFIT = {
    "strided": (lambda: full(0, 12)[::2], "not contiguous"),
    "reversed": (lambda: OnlyDLPack(full(0, 6)[::-1]), "not contiguous"),
    "fortran": (lambda: full(0, (3, 2)).T, "not contiguous"),
    "transposed": (lambda: torch.zeros(3, 2).T, "not contiguous"),
    "expanded": (lambda: torch.zeros(1).expand(6), "not contiguous"),
    "float64": (lambda: np.zeros(6), "holds float64"),
    "int32": (lambda: torch.zeros(6, dtype=torch.int32), "holds int32"),
    "complex": (lambda: np.zeros(3, np.complex64), "holds format 'Zf'"),
    "bytes": (lambda: bytearray(24), "holds uint8"),
    "swapped": (lambda: np.zeros(6, ">f4"), "big-endian"),
    "dates": (lambda: np.zeros(6, "M8[s]"), "cannot be used"),
    "list": (lambda: [0.0] * 6, "this list"),
    "sparse": (lambda: torch.zeros(6).to_sparse(), "dense"),
    "meta": (lambda: torch.zeros(6, device="meta"), "'meta'"),
    "negated": (lambda: torch.zeros(6)._neg_view(), "resolve_neg"),
}


def test_unfit_arrays_are_refused_everywhere_and_change_nothing(solo):
    w = solo.declare("w", full(3, 6), lr=1, momentum=0.5)
    calls = [
        ("values", lambda bad: solo.declare("w", bad)),
        ("grad", w.push),
        ("grad", w.stage),
        ("out", w.pull),
        ("out", lambda bad: w.exchange(full(1, 6), bad)),
        ("out", lambda bad: w.read_state("momentum_buffer", bad)),
        ("values", lambda bad: w.write_state("momentum_buffer", bad)),
    ]
    for make, words in UNFIT.values():
        for role, call in calls:
            with fails("INVALID", f"{role} for 'w'", words):
                call(make())
    for _, call in calls[1:]:
        with fails("INVALID", "has 5 elements", "6"):
            call(full(0, 5))
        with fails("INVALID", "holds float16", "float32"):
            call(full(0, 6, np.float16))
    assert_same(w.pull(), 3)
    assert w.step == 0


@pytest.mark.parametrize("wrap", [KINDS["numpy"], memoryview, OnlyDLPack])
def test_a_read_only_destination_is_refused(solo, wrap):
    w, fixed = solo.declare("w", full(0, 6)), wrap(read_only(full(0, 6)))
    for call in (w.pull, lambda a: w.exchange(a, a), lambda a: solo.declare("v", a), solo.register):
        with fails("INVALID", "read-only"):
            call(fixed)


def test_all_reduce_of_torch_tensors(connect):
    first, second = connect(2)
    loss = torch.tensor(1.5, dtype=torch.bfloat16, requires_grad=True)
    other = when_blocked(lambda: second.all_reduce(torch.tensor([[2]], dtype=torch.int8)))
    torch.testing.assert_close(first.all_reduce(loss), torch.tensor(3.5, dtype=torch.bfloat16))
    torch.testing.assert_close(other.result(), torch.tensor([[3]]))
    assert loss == 1.5


# ---- Registered memory


def is_mapped(address):
    with open("/proc/self/maps") as maps:
        spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps]
    return any(low <= address < high for low, high in spans)


@pytest.mark.parametrize("dtype", ["float32", np.float16, torch.bfloat16], ids=str)
def test_torch_wraps_allocated_memory_which_outlives_the_job(solo, dtype):
    memory = solo.alloc((2, 1 << 20), dtype)
    address, tensor = memory.ctypes.data, torch.from_dlpack(memory)
    assert tensor.data_ptr() == address and not tensor.any()
    w = solo.declare("w", memory[0], lr=1)
    assert f"torch.{w.dtype}" == str(tensor.dtype) and w.dtype in str(dtype)
    tensor[1] = 1.5
    w.exchange(tensor[1], memory[0])
    del memory
    solo.close()
    assert tensor[0].eq(-1.5).all() and is_mapped(address)
    del tensor
    assert not is_mapped(address)


def test_allocated_memory_is_unregistered_with_its_last_reference(solo):
    addresses = [solo.alloc(1 << 20).ctypes.data for _ in range(20)]
    assert len(set(addresses)) < 20


def test_alloc_checks_its_arguments(solo):
    assert solo.alloc((0, 2)).shape == (0, 2) and solo.alloc(()).shape == ()
    for arguments in ((-1,), (1 << 70,), (3, "float64")):
        with fails("INVALID"):
            solo.alloc(*arguments)
    with fails("LIMIT", "out of memory"):
        solo.alloc(1 << 58)


def test_a_registered_array_is_kept_until_it_is_unregistered(pair):
    first, _, mine, theirs = pair
    values = full(1)
    alive = weakref.ref(values)
    first.register(values)
    del values
    with fails("INVALID", "overlaps"):
        first.register(alive()[10:])
    request = mine.push(alive(), wait=False)
    with fails("BUSY"):
        first.unregister(alive())
    theirs.push(full(1))
    request.wait()
    first.unregister(alive())
    assert alive() is None
    with fails("INVALID", "not given to register"):
        first.unregister(first.alloc(4))


def test_a_push_from_allocated_memory_is_lent_over_shm(job):
    """The fault kills a trainer at the second chunk that it sends. The initial values are one."""
    program = """
import gradwire
with gradwire.connect() as job:
    values, grad = job.alloc(1 << 16), job.alloc(1 << 16)
    grad[:] = 2
    job.declare("w", values, lr=1).exchange(grad, values)
assert (values == -2).all()
"""
    settings = {"servers": 1, "trainers": 1, "transport": "shm"}
    job.train([sys.executable, "-c", program], faults="die_after_chunks=2", **settings)
