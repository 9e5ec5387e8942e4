"""From a call to its kernel. All is decided from layouts, and nothing from data.

A small call runs its device's general kernel, which needs only sizes and strides: see `run_general`. For a
large one, `plan_scan` takes the first of the device's paths whose guards hold.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kernellab.ops.scan.cpu import plan as cpu_plan
from kernellab.ops.scan.gpu import plan as gpu_plan
from kernellab.ops.scan.lines import GENERAL, Element, Lines, Operands
from kernellab.ops.scan.rules import CHAIN_RULE, EXTREMES, RECURRENCE, Rule, result_dtype, rule_for
from kernellab.runtime.arguments import check_same_device, wrap_dim
from kernellab.runtime.backends import interpreting, load_with_triton
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.explanation import Refusal
from kernellab.runtime.guards import Path
from kernellab.runtime.layout import Layout, dense_strides
from kernellab.runtime.loading import load
from kernellab.runtime.plans import Call, Run, Work
from kernellab.runtime.survey import Survey, plain_cpu_address

Shape = tuple[int, ...]
_CPU = torch.device("cpu")


class Settings(NamedTuple):
    """A call without its tensors, which are the input, then any gate, then any initial state."""

    name: str
    dim: int
    dtype: torch.dtype | None
    reverse: bool
    exclusive: bool = False


def describe(inputs: Sequence[Layout], settings: Settings) -> tuple[Layout, ...]:
    """The new results, which are contiguous whatever the inputs are. Sizes may be symbolic."""
    name, first = settings.name, inputs[0]
    shape: Shape | None = first.shape
    names = ("b", "a", "initial") if name in (RECURRENCE, CHAIN_RULE) else ("input", "resets")
    for other_name, other in zip(names[1:], inputs[1:], strict=False):
        check_same_device(name, other_name, other.device, names[0], first.device)
    if len(inputs) > 1:
        shape = _broadcast(first.shape, inputs[1].shape)
    if shape is None or (names[1] == "resets" and shape != first.shape):
        raise RuntimeError(
            f"{name}(): {names[1]} of shape {inputs[1].shape} does not broadcast "
            f"to {names[0]}, of shape {first.shape}"
        )
    dim = wrap_dim(name, settings.dim, len(shape))
    if len(inputs) > 2 and _broadcast(state := shape[:dim] + shape[dim + 1 :], inputs[2].shape) != state:
        raise RuntimeError(
            f"{name}(): initial of shape {inputs[2].shape} does not broadcast to {state}, "
            f"which is the result's shape {shape} without dim {dim}"
        )
    dtype = result_dtype(name, [one.dtype for one in inputs], settings.dtype)
    values = Layout(shape, dense_strides(shape), dtype, first.device)
    return (values, values._replace(dtype=torch.int64)) if name in EXTREMES else (values,)


def _broadcast(left: Shape, right: Shape) -> Shape | None:
    """The shape to which both expand, if there is one."""
    extra = len(left) - len(right)
    pairs = list(zip((1,) * -extra + left, (1,) * extra + right, strict=True))
    if any(one != other and one != 1 and other != 1 for one, other in pairs):
        return None
    return tuple(other if one == 1 else one for one, other in pairs)


def _expanded_strides(shape: Shape, strides: Shape, wanted: Shape) -> Shape:
    """With these, a kernel reads a broadcast tensor where it lies."""
    own = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return (*[0] * (len(wanted) - len(shape)), *own)


def _initial_strides(shape: Shape, strides: Shape, wanted: Shape, dim: int) -> Shape:
    others = _expanded_strides(shape, strides, wanted[1:])
    return (*others[:dim], 0, *others[dim:])


def can_write(targets: Sequence[Layout]) -> bool:
    """Kernels find an index where they find its value."""
    return all(one.strides == targets[0].strides and not one.misalignment for one in targets[1:])


def _launcher(on_cpu: bool) -> Any:
    """`cpu/launch.py` or `gpu/launch.py`. They import Numba and Triton, so they are loaded on first use."""
    if on_cpu:
        return load("kernellab.ops.scan.cpu.launch")
    return load_with_triton("kernellab.ops.scan.gpu.launch", "a scan on a GPU")


def _rule(settings: Settings, dtype: torch.dtype, tensors: int) -> Rule:
    return rule_for(settings.name, dtype.is_complex, settings.exclusive, tensors > 1, tensors > 2)


def run_general(tensors: Sequence[torch.Tensor], settings: tuple[Any, ...], found: Survey) -> Any:
    """The results of a small call, with no plan; or None if it needs one."""
    (layouts, addresses, _), (_, dim, _, reverse, _) = found, settings
    sizes, strides, input_dtype, device, _, _, _ = layouts[0]
    shape, size, rank = tuple(sizes), sizes.numel(), len(sizes)
    if not (size and -rank <= dim < rank):
        return None
    dim %= rank
    if not (cpu_plan if tensors[0].is_cpu else gpu_plan).is_small(size, shape[dim]):
        return None
    dtypes: tuple[torch.dtype, ...]
    if len(tensors) == 1:
        dtypes, others = (input_dtype,), (0,) * (2 * rank)
    elif broadcast := _gate_and_initial_strides(tensors, shape, dim):
        dtypes, others = tuple([tensor.dtype for tensor in tensors]), broadcast
    else:
        return None

    general, empty, dtype, is_indexed, absent = _general_kernel(settings, dtypes, device, rank)
    dense = dense_strides(shape)
    values = empty(shape, dense, dtype)
    indices = empty(shape, dense, torch.int64) if is_indexed else None
    # Those of the input, the gate, the initial state, the indices and the target: 0 where there is none.
    addresses = (*addresses, *absent, 0 if indices is None else indices.data_ptr(), values.data_ptr())
    general.run(addresses, shape, strides + dense + others, dim, reverse, size)
    return values if indices is None else (values, indices)


def run_small_on_cpu(tensors: Sequence[torch.Tensor], settings: tuple[Any, ...]) -> Any:
    """`run_general` for one plain CPU tensor, with no survey. A plan would only lead to the same kernel."""
    input, (_, dim, _, reverse, _) = tensors[0], settings
    if len(tensors) > 1 or not (address := plain_cpu_address(input)) or interpreting.get():
        return None
    size, rank = input.numel(), input.ndim
    if not (0 < size <= cpu_plan.MOST_SMALL and -rank <= dim < rank):
        return None
    general = _general_kernel(settings, (input.dtype,), _CPU, rank)[0]
    return general.into_new(input, address, dim % rank, reverse, size)


def _gate_and_initial_strides(tensors: Sequence[torch.Tensor], shape: Shape, dim: int) -> Shape | None:
    """None unless they broadcast to the input."""
    own, initial = tuple(tensors[1].shape), (0,) * len(shape)
    if own != shape and _broadcast(shape, own) != shape:
        return None
    gate = tensors[1].stride() if own == shape else _expanded_strides(own, tensors[1].stride(), shape)
    if len(tensors) > 2:
        own, state = tuple(tensors[2].shape), shape[:dim] + shape[dim + 1 :]
        if own != state and _broadcast(state, own) != state:
            return None
        initial = _initial_strides(own, tensors[2].stride(), shape, dim)
    return gate + initial


@functools.lru_cache(1024)
def _general_kernel(
    fields: tuple[Any, ...], dtypes: tuple[torch.dtype, ...], device: torch.device, rank: int
) -> tuple[Any, Callable[..., torch.Tensor], torch.dtype, bool, Shape]:
    """Its launcher and allocator, the dtype, whether there are indices, and a 0 for each absent input."""
    settings = Settings(*fields)
    dtype = result_dtype(settings.name, dtypes, settings.dtype)
    rule = _rule(settings, dtype, len(dtypes))
    input, gate, initial = (*map(Element, dtypes), None, None)[:3]
    elements = Operands(input, Element(dtype), gate, initial)
    general = _launcher(device.type == "cpu").General(rule, elements, device, rank)
    return general, quick_empty(device), dtype, rule.indexed, (0,) * (3 - len(dtypes))


@dataclass(frozen=True)
class Plan:
    lines: Lines
    on_cpu: bool
    path: Path[Lines]
    work: Hashable | None
    """A `Loop` on the CPU, a `Launch` on a GPU, or None for the general kernel."""
    nbytes = 0

    def bind(self) -> Run:
        lines, launcher = self.lines, _launcher(self.on_cpu)
        if self.work:
            run = launcher.bind(self.work, lines.target.device)
        else:
            shape = lines.target.shape
            general = launcher.General(lines.rule, lines.elements, lines.target.device, len(shape))
            strides = sum((one.strides if one else (0,) * len(shape) for one in lines.layouts), ())
            run = general.bind(shape, strides, lines.dim, lines.reverse, math.prod(shape))
        if lines.inputs == 1:
            return lambda inputs, target, indices=0: run(inputs[0], 0, 0, indices, target)
        absent = (0,) * (3 - lines.inputs)
        return lambda inputs, target, indices=0: run(*inputs, *absent, indices, target)

    def explain(self) -> Work:
        planner: Any = cpu_plan if self.on_cpu else gpu_plan
        refused = tuple(
            Refusal(path.name, path.refusal(self.lines) or "an earlier path serves this input")
            for path in planner.PATHS
            if path is not self.path
        )
        steps = planner.steps(self.path, self.work) if self.work else (planner.general_step(self.lines),)
        return Work(steps, refused, ("the indices have the values' strides",) * self.lines.rule.indexed)


def plan_scan(call: Call) -> Plan:
    settings, target = call.settings, call.targets[0]
    # A 0-dim tensor is a line of one element.
    shape = target.shape or (1,)
    dim = settings.dim % len(shape)

    def seen(layout: Layout, strides_of: Callable[..., Shape] = _expanded_strides, *dim: int) -> Layout:
        return layout._replace(shape=shape, strides=strides_of(layout.shape, layout.strides, shape, *dim))

    input, gate, initial = (*call.inputs, None, None)[:3]
    assert input
    layouts = Operands(
        seen(input), seen(target), gate and seen(gate), initial and seen(initial, _initial_strides, dim)
    )
    lines = Lines(
        _rule(settings, target.dtype, len(call.inputs)), layouts, dim, settings.reverse, call.in_place
    )
    planner: Any = cpu_plan if call.backend == "cpu" else gpu_plan
    path = next(path for path in planner.PATHS if path.admits(lines))
    work = None if path.name == GENERAL else planner.plan_work(path, lines)
    return Plan(lines, call.backend == "cpu", path, work)
