"""Device arrays, against the fake drivers, whose memory faults when the CPU touches it."""

import ctypes
from ctypes import c_float, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from harness.reference import assert_same
from prelude import fails, full

COUNT = 100_003
KERNEL_MS = 150  # a transfer that did not wait would find NaNs
CUDA, CUDA_HOST, ROCM, EXTENSION, MANAGED = 2, 3, 10, 12, 13

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_at(address, device_type, dtype=np.float32):
    """NumPy describes the memory without touching it. The device follows the data pointer."""
    capsule = np.frombuffer((c_float * COUNT).from_address(address), dtype).__dlpack__()
    ctypes.c_int32.from_address(capsule_pointer(capsule, b"dltensor") + 8).value = device_type
    return capsule


class Device:
    def __init__(self, path, code):
        self.code, self.fake = code, ctypes.CDLL(path)
        self.fake.fake_device_alloc.restype = self.fake.fake_device_stream.restype = c_void_p

    def alloc(self):
        return self.fake.fake_device_alloc(0, c_size_t(4 * COUNT))

    def stream(self):
        return self.fake.fake_device_stream(0)

    def fill_later(self, stream, address, value):
        where = c_void_p(stream), c_void_p(address)
        self.fake.fake_device_fill_later(*where, c_float(value), c_size_t(COUNT), KERNEL_MS)

    def read(self, address):
        values = full(0, COUNT)
        to = c_void_p(values.ctypes.data)
        self.fake.fake_device_download(to, c_void_p(address), c_size_t(values.nbytes))
        return values


class DeviceArray:
    """Like CuPy's, it finishes computing its values on the stream that the consumer names."""

    def __init__(self, device, value=None, code=None):
        self.device, self.value, self.code = device, value, code or device.code
        self.address, self.streams, self.dtype = device.alloc(), [], np.float32

    def __dlpack_device__(self):
        return self.code, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        if self.value is not None:
            self.device.fill_later(None if stream == 1 else stream, self.address, self.value)
        return capsule_at(self.address, self.code, self.dtype)

    def read(self):
        return self.device.read(self.address)


@pytest.fixture
def cuda(setup):
    return Device(setup.build / "fake" / "cuda" / "libcuda.so.1", CUDA)


@pytest.fixture
def npu(setup):
    return Device(setup.build / "fake" / "ascend" / "libacl_rt.so", EXTENSION)


@pytest.mark.parametrize("code", [CUDA, MANAGED])
def test_device_arrays_as_initial_values_gradient_destination_and_state(solo, cuda, code):
    first, grad, out = DeviceArray(cuda, 5, code), DeviceArray(cuda, 2, code), DeviceArray(cuda)
    w = solo.declare("w", first, lr=1, momentum=0.5)
    assert w.exchange(grad, out) is out
    assert_same(out.read(), 3)
    assert_same(w.read_state("momentum_buffer", out).read(), 2)
    w.write_state("momentum_buffer", DeviceArray(cuda, 4, code))
    assert_same(w.exchange(full(1, COUNT)), 0)
    assert first.streams == grad.streams == [1]


def test_a_stored_array_comes_from_device_memory_and_goes_to_it(solo, cuda):
    for value in (5, 6):
        data, out = DeviceArray(cuda, value), DeviceArray(cuda)
        data.dtype = out.dtype = np.uint8
        solo._stored.put("a", data, "F32", (COUNT,))
        solo._stored.get("a", out)
        assert_same(out.read(), value)


def test_a_named_stream_is_given_to_the_producer_and_waited_for(solo, cuda):
    w, grad, stream = solo.declare("w", full(0, COUNT), lr=1), DeviceArray(cuda, 2), cuda.stream()
    w.set_stream(stream)
    assert_same(w.exchange(grad), -2)
    w.set_stream(None)
    grad.value = 3
    assert_same(w.exchange(grad), -5)
    assert grad.streams == [stream, 1]
    with fails("INVALID", "cuda_stream"):
        w.set_stream(object())


def test_pinned_host_memory_takes_no_stream(solo, cuda):
    values = full(4, COUNT)
    array = DeviceArray(cuda, code=CUDA_HOST)
    array.address = values.ctypes.data
    solo.declare("w", array, lr=0.25).exchange(array, array)
    assert_same(values, 3)
    assert array.streams == [None, None]


@pytest.mark.parametrize("code", [ROCM, EXTENSION])
def test_memory_of_another_vendor_is_refused(solo, cuda, code):
    values = full(0, COUNT)
    array = DeviceArray(cuda, code=code)
    array.address = values.ctypes.data
    with fails("INVALID", f"device type {code}", "Ascend"):
        solo.declare("w", array)


class DeviceTensor(torch.Tensor):
    """What gradwire asks of a tensor on a device, for a build of torch that has none."""

    is_cpu = False
    device = property(lambda self: self.place)


@pytest.fixture(params=["cuda", "cuda without the raw call", "npu"])
def accelerator(request, monkeypatch):
    """Patches torch as torch_npu does. Its `current` stream is the one for device 0."""
    kind = request.param.split()[0]
    device = request.getfixturevalue(kind)

    def tensor():
        made = torch.empty(0).as_subclass(DeviceTensor)
        made.place, made.address = SimpleNamespace(type=kind, index=0), device.alloc()
        return made

    def current_stream(place):
        return SimpleNamespace(**{f"{kind}_stream": [device.current][place.index]})

    raw = (lambda index: [device.current][index]) if request.param == "cuda" else None
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", raw, raising=False)
    monkeypatch.setattr(torch, kind, SimpleNamespace(current_stream=current_stream), raising=False)
    monkeypatch.setattr(
        torch.utils.dlpack, "to_dlpack", lambda tensor: capsule_at(tensor.address, device.code)
    )
    device.tensor = tensor
    return device


def test_torch_tensors_wait_for_the_current_stream_of_each_call(solo, accelerator):
    values, grad = accelerator.tensor(), accelerator.tensor()
    accelerator.current = accelerator.stream()
    accelerator.fill_later(accelerator.current, values.address, 5)
    w = solo.declare("w", values, lr=1)
    solo.register(grad)
    accelerator.current = accelerator.stream()
    accelerator.fill_later(accelerator.current, grad.address, 2)
    w.exchange(grad, values, wait=False).wait()
    assert_same(accelerator.read(values.address), 3)
    solo.unregister(grad)


def test_arrays_on_two_streams_are_refused(solo, cuda, monkeypatch):
    tensor = torch.empty(0).as_subclass(DeviceTensor)
    tensor.place, address = SimpleNamespace(type="cuda", index=0), cuda.alloc()
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 4096, raising=False)
    monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", lambda _: capsule_at(address, CUDA))
    with fails("INVALID", "different streams"):
        solo.declare("w", full(0, COUNT)).exchange(tensor, DeviceArray(cuda))


def test_a_table_refuses_device_memory(solo, cuda):
    with fails("INVALID", "out for 't' is on a device", "cpu()"):
        solo.declare_table("t", 1).pull(np.arange(COUNT), DeviceArray(cuda))
