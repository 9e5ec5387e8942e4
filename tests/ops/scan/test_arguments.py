"""`out=`, and the errors for bad arguments."""

import pytest
import torch

import kernellab as kl
from tests.ops.scan.cases import NAMES, assert_right, numbers
from tests.tensors import assert_same

ROW = torch.arange(1.0, 5.0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (([1.0], 0), {}, TypeError, "input must be a Tensor, but got list"),
        ((ROW, 0.0), {}, TypeError, "dim must be an int, but got float"),
        ((ROW, True), {}, TypeError, "dim must be an int, but got bool"),
        ((ROW, 1), {}, IndexError, r"range of \[-1, 0\], but got 1"),
        ((ROW, 0), {"reverse": 1}, TypeError, "reverse must be a bool"),
        ((ROW, 0), {"out": 3}, TypeError, "out must be a"),
        ((ROW.to_sparse(), 0), {}, NotImplementedError, "sparse_coo"),
        ((ROW.to(torch.float8_e5m2), 0), {}, NotImplementedError, "an input of torch.float8_e5m2"),
    ],
)
def test_bad_arguments(name, arguments, keywords, error, message):
    for call in (getattr(kl, name), lambda *given, **named: kl.explain(getattr(kl, name), *given, **named)):
        with pytest.raises(error, match=f"{name}.*{message}"):
            call(*arguments, **keywords)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kl.cumsum(ROW, 0, dtype=torch.bool), NotImplementedError, "dtype torch.bool"),
        (lambda: kl.cumsum(ROW, 0, dtype="float"), TypeError, "dtype must be a torch.dtype"),
        (lambda: kl.logcumsumexp(ROW.long(), 0), NotImplementedError, "an input of torch.int64"),
        (lambda: kl.cummax(ROW * 1j, 0), NotImplementedError, "an input of torch.complex64"),
        (
            lambda: kl.cumsum(ROW, 0, dtype=torch.int32, out=ROW * 0),
            RuntimeError,
            "to have dtype torch.int32",
        ),
        (lambda: kl.cummax(ROW, 0, out=(ROW * 0, ROW * 0)), RuntimeError, "to have dtype torch.int64"),
        (lambda: kl.cumsum(ROW, 0, out=torch.ones(1).expand(4)), RuntimeError, "single memory location"),
        (lambda: kl.cumsum(ROW[1:], 0, out=ROW[:-1]), RuntimeError, "single memory location"),
        (lambda: kl.cummax(ROW.long(), 0, out=[ROW.long()] * 2), RuntimeError, "single memory location"),
        (lambda: kl.cumsum(ROW, 0, out=torch.empty(4, device="meta")), RuntimeError, "same device"),
        (lambda: kl.cumsum(ROW.clone().requires_grad_(), 0, out=ROW * 0), RuntimeError, "requires grad"),
        (lambda: kl.cumsum(ROW.clone().requires_grad_(), 0, dtype=int), RuntimeError, "requires grad"),
    ],
)
def test_refused_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert ROW.tolist() == [1, 2, 3, 4]


def test_out_sets_the_dtype_and_is_resized(device):
    out = torch.empty(0, dtype=torch.int32, device=device)
    version = out._version
    assert kl.cumsum(torch.full((2, 3), 1.75, device=device), 1, out=out) is out
    assert (out.tolist(), out._version > version) == ([[1, 2, 3]] * 2, True)
    with pytest.warns(UserWarning, match="resized"):
        kl.cumsum(ROW.to(device), 0, out=out)
    assert out.tolist() == [1, 3, 6, 10]


@pytest.mark.parametrize("layouts", ["alike", "different", "resized"])
def test_out_for_values_and_indices(device, layouts):
    tensor = numbers("cummax", 12, 10, device=device)
    values = torch.empty(10, 12, device=device).T
    indices = torch.empty_like(values if layouts == "alike" else tensor, dtype=torch.int64)
    out = (values[:0].clone(), indices[:0].clone()) if layouts == "resized" else (values, indices)
    result = kl.cummax(tensor, 0, out=out)
    assert result.values is out[0]
    assert result.indices is out[1]
    assert_right("cummax", out, tensor, 0)


def test_an_out_that_interleaves_with_the_input_is_staged(device):
    storage = torch.arange(8.0, device=device)
    assert "may overlap" in kl.explain(kl.cumsum, storage[:4], 0, out=storage[1::2]).notes[0]
    kl.cumsum(storage[:4], 0, out=storage[1::2])
    assert storage.tolist() == [0, 0, 2, 1, 4, 3, 6, 6]


def test_a_lazily_conjugated_out(device):
    tensor = numbers("cumsum", 9, dtype=torch.complex64, device=device)
    assert_same(kl.cumsum(tensor, 0, out=torch.empty_like(tensor).conj()), kl.cumsum(tensor, 0))
