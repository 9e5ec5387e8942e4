"""Any layout and dtype, the same bits by every route, and kernels of its own."""

import pytest
import torch

import kernellab as kl
from tests.ops.contract.examples import Example, each_operation, each_real_device, gradients
from tests.tensors import assert_same, forget_plans, without_plans


def reversed_dims(tensor):
    order = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


LAYOUTS = {
    "as given": lambda tensor: tensor,
    "dims reversed": reversed_dims,
    "stepped and misaligned": lambda tensor: torch.stack([tensor + 1, tensor], -1)[..., 1],
    "lazily negated": lambda tensor: torch._neg_view(-tensor),
    "expanded": lambda tensor: tensor[:1].expand(tensor.shape),
}


@each_operation
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_left_as_it_was(name, layout, device):
    example = Example(name, device)
    tensors = list(map(LAYOUTS[layout], example.tensors))
    before = [tensor.clone() for tensor in tensors]
    example.assert_right(example.results(*tensors), *before)
    assert all(map(torch.equal, tensors, before))
    assert [tensor._version for tensor in tensors] == [0] * len(tensors)


@each_operation
@each_real_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_a_first_call_and_a_planned_one_give_the_same_right_bits(name, place, dtype, monkeypatch):
    example = Example(name, place, dtype)
    with without_plans():
        first = example.results(*example.tensors)
    example.assert_right(first, *example.tensors)
    forget_plans(monkeypatch)
    for one, planned in zip(first, example.results(*example.tensors), strict=True):
        assert_same(one, planned)


@each_operation
@each_real_device
def test_neither_pass_calls_torchs_own(name, place):
    example = Example(name, place)
    leaves = example.leaves()
    with torch.autograd.profiler.profile() as profile:
        gradients(example.ours, leaves)
    called = {event.name for event in profile.function_events}
    assert "aten::cos" in called
    torchs = {f"aten::{one.rstrip('_')}{end}" for one in example.operation.torch_names for end in ("", "_")}
    assert not called & {*torchs, "aten::stack", "aten::mm", "aten::bmm", "aten::_softmax"}


@each_operation
def test_meta_tensors_give_the_results_layout(name):
    example, meta = Example(name), Example(name, "meta")
    for real, shaped in zip(example.results(*example.tensors), meta.results(*meta.tensors), strict=True):
        assert (shaped.device.type, shaped.shape, shaped.dtype) == ("meta", real.shape, real.dtype)


@each_operation
def test_neither_a_default_device_nor_inference_mode_changes_the_result(name):
    example = Example(name)
    with torch.device("meta"), torch.inference_mode():
        results = example.results(*example.tensors)
    example.assert_right(results, *example.tensors)


@each_operation
def test_a_subclass_is_kept(name):
    class Tagged(torch.Tensor):
        pass

    example = Example(name)
    results = example.results(example.tensors[0].as_subclass(Tagged), *example.tensors[1:])
    assert {type(result) for result in results} == {Tagged}
    example.assert_right([result.as_subclass(torch.Tensor) for result in results], *example.tensors)


def freed(tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


@each_operation
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (torch.Tensor.tolist, TypeError),
        (torch.Tensor.to_sparse, NotImplementedError),
        (freed, NotImplementedError),
    ],
    ids=["a list", "sparse", "freed"],
)
def test_bad_input_is_refused_under_the_operations_name(name, spoil, error):
    example = Example(name)
    example.ours(*example.tensors)
    arguments = example.arguments(spoil(example.tensors[0]), *example.tensors[1:])
    for call in (example.operation.function, lambda *all: kl.explain(example.operation.function, *all)):
        with pytest.raises(error, match=rf"^{name}\(\): "):
            call(*arguments)


@each_operation
def test_explain_names_a_path_and_writes_nothing(name, backend, device):
    example = Example(name, device)
    explanation = kl.explain(example.operation.function, *example.arguments(*example.tensors))
    assert explanation.operation == name
    assert (
        explanation.backend == {"cpu": "cpu", "cuda": "triton", "interpreter": "triton interpreter"}[backend]
    )
    assert explanation.bytes > 0
    assert explanation.path in str(explanation)
    assert all(map(torch.equal, example.tensors, Example(name, device).tensors))
