"""`out=`: resizing, overlap, lazy views and versions."""

import pytest
import torch

import kernellab as kl
from tests.ops.contract.examples import Example, each_real_device, each_with_out

pytestmark = [each_with_out, each_real_device]


@pytest.fixture
def example(name, place):
    return Example(name, place)


def outs_like(example, make):
    return [make(result) for result in example.results(*example.tensors)]


def write(example, outs, tensors=None):
    tensors = tensors or example.tensors
    before = [tensor.clone() for tensor in tensors]
    results = example.results(*tensors, out=outs[0] if len(outs) == 1 else tuple(outs))
    assert all(result is out for result, out in zip(results, outs, strict=True))
    example.assert_right(outs, *before)


def notes(example, outs, tensors=None):
    arguments = example.arguments(*tensors or example.tensors)
    out = outs[0] if len(outs) == 1 else tuple(outs)
    return " ".join(kl.explain(example.operation.function, *arguments, out=out).notes)


def test_an_empty_out_is_resized_quietly(example, recwarn):
    outs = outs_like(example, lambda result: result.new_empty(0))
    assert "resized" in notes(example, outs)
    assert (outs[0].shape, outs[0]._version) == ((0,), 0)
    write(example, outs)
    assert not recwarn


def test_resizing_a_filled_out_warns_at_the_callers_line(example):
    with pytest.warns(UserWarning, match="resized from") as caught:
        write(example, outs_like(example, lambda result: result.new_ones(3)))
    assert caught[0].filename == Example.results.__code__.co_filename


def test_resizing_may_move_an_input_that_shares_the_storage(example):
    first = example.tensors[0].contiguous()
    outs = outs_like(example, lambda result: result.new_empty(0))
    write(example, [first.flatten()[first.numel() :], *outs[1:]], (first, *example.tensors[1:]))


def test_nothing_between_the_elements_of_out_is_written(example):
    frames = outs_like(example, lambda result: result.new_full((*result.shape[::-1], 3), 7))
    write(example, [frame[..., 1].permute(*reversed(range(frame.ndim - 1))) for frame in frames])
    assert all((frame[..., ::2] == 7).all() for frame in frames)


def test_a_lazy_out(example):
    outs = outs_like(example, torch.empty_like)
    write(example, [torch._neg_view(outs[0]), *outs[1:]])


def test_a_possible_overlap_is_staged(example):
    first, outs = example.tensors[0], outs_like(example, torch.empty_like)
    storage = first.new_zeros(2 * max(first.numel(), outs[0].numel()) + 2)
    tensors = (storage[::2][: first.numel()].view(first.shape).copy_(first), *example.tensors[1:])
    outs[0] = storage[2::2][: outs[0].numel()].view(outs[0].shape)
    assert "overlap" in notes(example, outs, tensors)
    write(example, outs, tensors)


def test_a_certain_overlap_is_refused_before_any_write(example):
    first, outs = example.tensors[0], outs_like(example, torch.empty_like)
    storage = first.new_ones(max(first.numel(), outs[0].numel()) + 1)
    outs[0] = storage[1:][: outs[0].numel()].view(outs[0].shape)
    with pytest.raises(RuntimeError, match="single memory location"):
        write(example, outs, (storage[: first.numel()].view(first.shape), *example.tensors[1:]))
    assert (storage == 1).all()


def test_an_out_that_overlaps_itself_is_refused(example):
    outs = outs_like(example, lambda result: result.new_zeros(()).expand(result.shape))
    with pytest.raises(RuntimeError, match="more than one element"):
        write(example, outs)
    assert not outs[0].any()


def test_an_out_on_another_device_is_refused_and_not_resized(example):
    outs = outs_like(example, lambda result: result.new_empty(0, device="meta"))
    with pytest.raises(RuntimeError, match="same device"):
        write(example, outs)
    assert outs[0].shape == (0,)


def test_writing_out_is_seen_by_autograd(example):
    outs = outs_like(example, torch.ones_like)
    loss = (torch.ones_like(outs[0], requires_grad=True) * outs[0]).sum()
    write(example, outs)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_takes_no_gradients(example):
    outs = outs_like(example, torch.empty_like)
    for arguments in ((outs, example.leaves()), ([outs[0].clone().requires_grad_(), *outs[1:]],)):
        with pytest.raises(RuntimeError, match="automatic differentiation"):
            write(example, *arguments)
    with torch.no_grad():
        write(example, outs, example.leaves())


def test_an_inference_tensor_is_written_only_in_inference_mode(example):
    with torch.inference_mode():
        outs = outs_like(example, torch.empty_like)
        write(example, outs)
    with pytest.raises(RuntimeError, match="inference tensor"):
        write(example, outs)
