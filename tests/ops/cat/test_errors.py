"""Bad input raises an error that names it, whether or not a good call like it came first."""

import numpy as np
import pytest
import torch

import kernellab as kl

GOOD = torch.ones(2, 2)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def without_memory():
    tensor = torch.ones(2, 2)
    tensor.untyped_storage().resize_(0)
    return tensor


BAD_ELEMENTS = {
    "None": (lambda: None, TypeError, "got NoneType"),
    "array": (lambda: np.ones((2, 2)), TypeError, "got ndarray"),
    "coo": (GOOD.to_sparse, NotImplementedError, "sparse_coo"),
    "csr": (GOOD.to_sparse_csr, NotImplementedError, "sparse_csr"),
    "nested": (lambda: torch.nested.nested_tensor([GOOD[0]] * 2), NotImplementedError, "nested"),
    "jagged": (
        lambda: torch.nested.nested_tensor([GOOD[0]] * 2, layout=torch.jagged),
        NotImplementedError,
        "nested",
    ),
    "quantized": (
        lambda: torch.quantize_per_tensor(GOOD, 1, 0, torch.qint8),
        NotImplementedError,
        "quantized",
    ),
    "freed": (without_memory, NotImplementedError, "no memory"),
    "meta": (lambda: GOOD.to("meta"), RuntimeError, "same device"),
    "scalar": (lambda: torch.tensor(1.0), RuntimeError, "zero-dimensional"),
    "rank": (lambda: GOOD[None], RuntimeError, "same number of dimensions"),
    "size": (lambda: torch.ones(2, 3), RuntimeError, r"shape \(2, 3\)"),
}


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("name", BAD_ELEMENTS)
def test_a_bad_element(name, count):
    make, error, message = BAD_ELEMENTS[name]
    kl.cat([GOOD] * (count + 1))
    for call in (kl.cat, lambda tensors: kl.explain(kl.cat, tensors)):
        with pytest.raises(error, match=message) as caught:
            call([GOOD] * count + [make()])
        assert str(count) in str(caught.value)
        with pytest.raises(error):
            call([make()] + [GOOD] * count)


@pytest.mark.parametrize("name", ["coo", "csr", "nested", "jagged", "quantized", "freed", "scalar"])
@pytest.mark.parametrize("count", [1, 12])
def test_only_bad_elements(name, count):
    make, error, message = BAD_ELEMENTS[name]
    with pytest.raises(error, match=message):
        kl.cat([make()] * count)


@pytest.mark.parametrize("count", [2, 12])
@pytest.mark.parametrize(
    ("dim", "error"),
    [
        (2, IndexError),
        (-3, IndexError),
        (2**70, IndexError),
        (1.0, TypeError),
        (True, TypeError),
        (None, TypeError),
    ],
)
def test_a_bad_dim(dim, error, count):
    kl.cat([GOOD] * count, 1)
    with pytest.raises(error, match="dim"):
        kl.cat([GOOD] * count, dim)


def test_other_ways_to_give_dim():
    for keywords in ({"dim": np.int64(1)}, {"dim": torch.tensor(1)}, {"axis": 1}):
        assert kl.cat([GOOD, GOOD], **keywords).shape == (2, 4)
    with pytest.raises(TypeError, match="got both"):
        kl.cat([GOOD, GOOD], 1, axis=0)


@pytest.mark.parametrize(
    "tensors", [GOOD, iter([GOOD]), None, {GOOD}], ids=lambda value: type(value).__name__
)
def test_tensors_must_be_a_list_or_tuple(tensors):
    with pytest.raises(TypeError, match=type(tensors).__name__):
        kl.cat(tensors)


@pytest.mark.parametrize(
    ("out", "error"),
    [([], TypeError), (GOOD.to_sparse(), NotImplementedError), (GOOD.to("meta"), RuntimeError)],
)
def test_a_bad_out(out, error):
    with pytest.raises(error, match="out"):
        kl.cat([GOOD], out=out)


def test_dtypes_that_torch_does_not_promote():
    with pytest.raises(RuntimeError, match="Promotion"):
        kl.cat([GOOD, GOOD.to(torch.float8_e5m2)])


@pytest.mark.parametrize("other", [torch.float16, torch.float32])
def test_a_view_whose_storage_was_freed_after_a_good_call(other):
    whole = torch.ones(64)
    tensors = [whole[16:32], torch.ones(4, dtype=other)]
    kl.cat(tensors)
    whole.untyped_storage().resize_(0)
    with pytest.raises(NotImplementedError, match="no memory"):
        kl.cat(tensors)
