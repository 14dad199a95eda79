"""What the tests of stored arrays share."""

import json
import math
import struct

import numpy as np
import pytest
from prelude import together

import gradwire

CHUNK_SIZE = 16384
BITS = {"F64": 64, "I64": 64, "U64": 64, "C64": 64, "F32": 32, "I32": 32, "U32": 32}
BITS |= {"F16": 16, "BF16": 16, "I16": 16, "U16": 16, "I8": 8, "U8": 8, "BOOL": 8}
BITS |= {f"F8_{kind}": 8 for kind in ("E4M3", "E5M2", "E8M0", "E4M3FNUZ", "E5M2FNUZ")}
BITS |= {"F6_E2M3": 6, "F6_E3M2": 6, "F4": 4}
SMALL, LARGE = 12, 20 * CHUNK_SIZE + 4  # elements: within one chunk, and many chunks
both_sizes = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["one_chunk", "many_chunks"])


def noise(dtype, shape, seed=0):
    """An array as these tests pass it around: its type, shape and bytes."""
    size = math.prod(shape) * BITS[dtype] // 8
    return dtype, tuple(shape), np.random.default_rng([seed, size]).bytes(size)


def floats(values, dtype="F32"):
    values = np.asarray(values, {"F64": np.float64, "F32": np.float32, "F16": np.float16}[dtype])
    return dtype, values.shape, values.tobytes()


def every_type():
    shapes = {"large": (3, CHUNK_SIZE + 4), "small": (4,), "empty": (5, 0), "scalar": ()}
    return {
        f"{dtype}.{kind}": noise(dtype, shape, seed)
        for seed, dtype in enumerate(BITS)
        for kind, shape in shapes.items()
        if math.prod(shape) * BITS[dtype] % 8 == 0
    }


def put(member, name, array):
    dtype, shape, data = array
    member._stored.put(name, np.frombuffer(data, np.uint8), dtype, shape)


def get(member, name):
    if (found := member._stored.describe(name)) is None:
        return None
    out = np.empty(math.prod(found[1]) * BITS[found[0]] // 8, np.uint8)
    member._stored.get(name, out)
    return *found, out.tobytes()


def assert_has(member, arrays):
    assert [name for name, array in arrays.items() if get(member, name) != array] == []


def write_model(path, arrays):
    header, offset = {}, 0
    for name, (dtype, shape, data) in arrays.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [offset, offset + len(data)],
        }
        offset += len(data)
    text = json.dumps(header).encode()
    body = b"".join(array[2] for array in arrays.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)
    return path


def read_model(path):
    """With the safetensors package, which checks the file."""
    from safetensors import deserialize

    return {
        name: (entry["dtype"], tuple(entry["shape"]), bytes(entry["data"]))
        for name, entry in deserialize(path.read_bytes())
    }


def exported(job, path):
    job.gradwire("checkpoint", "export", path, "export.safetensors").wait()
    return read_model(job.directory / "export.safetensors")


@pytest.fixture
def start(job):
    """start(N) gives a cluster of two servers, and its N trainers, which are in this process."""
    joined = []

    def start_job(trainers=2, servers=2, ranks=None, **settings):
        cluster = job.start(None, servers, trainers, ranks=[], chunk_size=CHUNK_SIZE, **settings)
        own = {"coordinator": cluster.address, "token": job.token, "transport": job.transport}
        ranks = ranks(cluster) if ranks else range(trainers)
        members = together(lambda rank: gradwire.connect(rank=rank, **own), ranks)
        joined.extend(members)
        return cluster, *members

    yield start_job
    for member in joined:
        member.abort("the test is over")
