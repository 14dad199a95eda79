"""The checksums with which gradwire.torch finds changed tensors."""

import itertools

import pytest
import torch


@pytest.fixture(params=["host", "device"])
def checksums(request, monkeypatch):
    """The code for devices runs on host tensors too, here with tiny blocks and batches."""
    from gradwire.torch import _checksum

    monkeypatch.setattr(_checksum, "_BLOCK", 64)
    monkeypatch.setattr(_checksum, "_BATCH", 256)
    return _checksum.checksums if request.param == "host" else _checksum._on_device


def all_differ(checksums, tensors):
    return len(set(checksums(tensors))) == len(tensors)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int64", "bfloat16", "float32", "complex128", "float8_e4m3fn"]
)
def test_every_bit_of_any_type_counts(checksums, dtype):
    dtype = getattr(torch, dtype)
    size = 35 * dtype.itemsize
    bits = range(1 if dtype == torch.bool else 8)
    rows = torch.cat([torch.eye(size, dtype=torch.uint8) << bit for bit in bits])
    assert all_differ(checksums, [torch.zeros(35, dtype=dtype), *rows.view(dtype)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_swaps_and_pairs_of_sign_flips_are_seen(checksums, dtype):
    base = torch.arange(1, 41).to(dtype)
    variants = [base]
    for i, j in itertools.combinations(range(len(base)), 2):
        swapped, flipped = base.clone(), base.clone()
        swapped[[i, j]] = base[[j, i]]
        flipped[[i, j]] *= -1
        variants += [swapped, flipped]
    assert all_differ(checksums, variants)


@pytest.mark.parametrize("width", [3, 16, 64, 100])
def test_the_order_of_rows_counts(checksums, width):
    base = torch.randn(4, width)
    assert all_differ(checksums, [base[list(order)] for order in itertools.permutations(range(4))])


def test_only_the_contents_count(checksums):
    wide, numbers = torch.randn(9, 301), torch.randn(5, dtype=torch.complex64)
    views = [wide[1, 1:], wide[:, ::2], wide[0].expand(3, -1), wide[:0], wide[2, 2], wide[:1, 0]]
    views += [numbers.conj(), numbers.conj().imag, torch.nn.Parameter(wide)]
    copies = [torch.tensor(view.tolist(), dtype=view.dtype) for view in views]
    assert checksums(views) == [checksums([copy])[0] for copy in copies]


def test_permuted_layouts_are_read_in_the_order_of_their_memory(checksums):
    image = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert checksums([image]) == checksums([image.permute(0, 2, 3, 1).clone()])


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_have_checksums(checksums):
    eye = torch.eye(3)
    assert checksums([eye.to_sparse()]) == checksums([eye.to_sparse_csr()])
    assert all_differ(checksums, [t.to_sparse() for t in (eye, eye.flip(0), 2 * eye)])


def test_tensors_without_memory_are_refused():
    import gradwire
    from gradwire.torch._checksum import checksums

    freed = torch.ones(1000)
    freed.untyped_storage().resize_(0)
    for tensor, cause in ((freed, "no memory"), (torch.ones(3, device="meta"), "no values")):
        with pytest.raises(gradwire.Error, match=cause):
            checksums([tensor])
    assert checksums([]) == []
