"""Tensors that the servers only keep, by name. No call here waits for another rank."""

import torch

from .._error import Error
from .._job import Job
from ._checksum import as_bytes

# By the names that safetensors has for them. Older versions of torch lack some.
TYPES: dict[str, torch.dtype] = {
    code: getattr(torch, name)
    for code, name in {
        "BOOL": "bool",
        "U8": "uint8",
        "I8": "int8",
        "U16": "uint16",
        "I16": "int16",
        "U32": "uint32",
        "I32": "int32",
        "U64": "uint64",
        "I64": "int64",
        "F8_E4M3": "float8_e4m3fn",
        "F8_E4M3FNUZ": "float8_e4m3fnuz",
        "F8_E5M2": "float8_e5m2",
        "F8_E5M2FNUZ": "float8_e5m2fnuz",
        "F8_E8M0": "float8_e8m0fnu",
        "F16": "float16",
        "BF16": "bfloat16",
        "F32": "float32",
        "F64": "float64",
        "C64": "complex64",
    }.items()
    if hasattr(torch, name)
}
CODES = {dtype: code for code, dtype in TYPES.items()}


def put(job: Job, name: str, tensor: torch.Tensor) -> None:
    """Stores a dense tensor of any layout and device, whole or not at all."""
    if tensor.dtype not in CODES or tensor.layout != torch.strided:
        raise Error(f"'{name}' is sparse or {tensor.dtype}, which safetensors cannot hold")
    job._stored.put(name, as_bytes(tensor.detach()).cpu(), CODES[tensor.dtype], tuple(tensor.shape))


def get(job: Job, name: str) -> torch.Tensor | None:
    """What is stored, restored or declared under the name, as a new tensor in host memory."""
    found = job._stored.describe(name)
    while found is not None:
        code, shape = found
        if code not in TYPES:
            raise Error(f"'{name}' is stored as {code}, which torch lacks; convert the file")
        tensor = torch.empty(shape, dtype=TYPES[code], device="cpu")
        try:
            job._stored.get(name, as_bytes(tensor))
            return tensor
        except Error:
            found = job._stored.describe(name)
            if found == (code, shape):  # otherwise another rank has just replaced it
                raise
    return None


def put_bytes(job: Job, name: str, data: bytes) -> None:
    job._stored.put(name, data, "U8", (len(data),))


def get_bytes(job: Job, name: str) -> bytes | None:
    tensor = get(job, name)
    return None if tensor is None else to_bytes(tensor)


def to_bytes(tensor: torch.Tensor) -> bytes:
    data = bytearray(tensor.nbytes)
    if data:
        torch.frombuffer(data, dtype=torch.uint8).copy_(as_bytes(tensor))
    return bytes(data)


def from_bytes(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
