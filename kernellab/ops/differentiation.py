"""How a family meets autograd, `torch.func` and `torch.library`. It supplies only its `Derivatives`.

Nothing that autograd hands back is taken on trust. `_restore` compares the saved tensors with what was saved,
and each kernel of a backward pass is then run like any call: on the layouts that it is given.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from kernellab.runtime.compat.torch_state import check_no_forward_gradients, followed_by_outer_jvp, is_traced
from kernellab.runtime.layout import Layout
from kernellab.runtime.survey import fits_its_storage, with_memory
from kernellab.runtime.transforms import transformable

if TYPE_CHECKING:
    from kernellab.ops.operation import Family

Tensors = tuple[torch.Tensor, ...]


class Kind(NamedTuple):
    """What may not change about a tensor between the passes. Its strides and its storage may."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


class Forward(NamedTuple):
    """What a derivative knows of the forward pass."""

    family: "Family"
    settings: Any
    inputs: Sequence[Kind]
    result: Kind
    saved: Tensors
    needed: Sequence[bool]
    """Whether each input's gradient is wanted."""


class Derivatives(NamedTuple):
    """Only a call's first result has them. Written with `Family.call`, they have derivatives in turn."""

    backward: Callable[[Forward, torch.Tensor], Sequence[torch.Tensor | None]]
    """Each input's gradient, from the result's."""
    tangent: Callable[[Forward, Sequence[torch.Tensor | None]], torch.Tensor] | None = None
    """The result's tangent, from each input's."""
    batched: Callable[["Family", Tensors, Any], Any] | None = None
    """The results for tensors that all have one more dim in front, as under `torch.func.vmap`."""
    to_save: Callable[[Tensors, Tensors, Any], Sequence[torch.Tensor]] = lambda inputs, results, settings: ()


def as_tuple(results: Any) -> Tensors:
    return results if isinstance(results, tuple) else (results,)


def describe_traced(family: Any, tensors: Sequence[torch.Tensor], settings: Any) -> tuple[Layout, ...]:
    """The results for tensors that may have no memory, and symbolic sizes."""
    layouts = [
        Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device) for tensor in tensors
    ]
    return family.describe(layouts, settings)


class Wiring:
    """A family's three entries beside the direct one."""

    def __init__(self, family: "Family") -> None:
        self.tracked = _tracked_function(family).apply
        """Takes the settings, then the tensors."""
        self.transformed = transformable(_transformed_function(family))
        """Takes the settings' fields, then the tensors."""
        self.traced = _operator(family)


def remember(ctx: Any, family: "Family", settings: Any, tensors: Tensors, output: Any) -> Tensors:
    """Sets `ctx` up for `gradients_of`, and gives the tensors that it saved."""
    results = as_tuple(output)
    saved = tuple(family.derivatives.to_save(tensors, results, settings))
    kinds = [Kind(tensor.shape, tensor.dtype, tensor.device) for tensor in (results[0], *tensors, *saved)]
    ctx.call = family, settings, kinds[1 : 1 + len(tensors)], kinds[0]
    ctx.saved_kinds = kinds[1 + len(tensors) :]
    if saved:
        ctx.save_for_backward(*saved)
    if len(results) > 1:
        ctx.mark_non_differentiable(*results[1:])
    return saved


def gradients_of(ctx: Any, gradient: torch.Tensor | None, needed: Sequence[bool]) -> Sequence[Any]:
    if gradient is None:
        return [None] * len(needed)
    forward = Forward(*ctx.call, _restore(ctx) if ctx.saved_kinds else (), needed)  # type: ignore[call-arg]
    return forward.family.derivatives.backward(forward, gradient if is_traced() else with_memory(gradient))


def _restore(ctx: Any) -> Tensors:
    """A hook may return anything, and assigning to `.data` changes a saved tensor behind autograd's back."""
    saved: Tensors = ctx.saved_tensors
    if is_traced():
        return saved
    for tensor, kind in zip(saved, ctx.saved_kinds, strict=True):
        if (tensor.shape, tensor.dtype, tensor.device) != kind:
            came = f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"
        elif not fits_its_storage(tensor):
            came = "a view of a storage that has since been freed or shrunk"
        else:
            continue
        raise RuntimeError(
            f"{ctx.call[1].name}(): a tensor that was saved for the backward pass as {kind.dtype} "
            f"{tuple(kind.shape)} on {kind.device} came back as {came}; "
            "was its .data replaced, or did a saved-tensor hook change it?"
        )
    return tuple(map(with_memory, saved))


def _function(family: "Family", **methods: Any) -> Any:
    """A Function named after the family, which is the name that a result's `grad_fn` shows."""
    name = family.schema.partition("(")[0].title().replace("_", "")
    return type(name, (torch.autograd.Function,), {key: staticmethod(one) for key, one in methods.items()})


def _tracked_function(family: "Family") -> Any:
    """For ordinary autograd, where this older form of a Function is several times cheaper to call."""

    def forward(ctx: Any, settings: Any, *tensors: torch.Tensor) -> Any:
        output = family.run(tensors, settings)
        ctx.set_materialize_grads(False)
        remember(ctx, family, settings, tensors, output)
        return output

    def backward(ctx: Any, gradient: Any, *_: Any) -> Any:
        return None, *gradients_of(ctx, gradient, ctx.needs_input_grad[1:])

    return _function(family, forward=forward, backward=backward)


def _transformed_function(family: "Family") -> Any:
    """For `torch.func` and forward mode. The settings come field by field, as a compiled graph needs them."""
    fields = len(family.settings._fields)

    def rule(name: str, settings: Any) -> Any:
        if (found := getattr(family.derivatives, name)) is None:
            raise NotImplementedError(f"{settings.name}(): this call cannot be used with torch.func")
        return found

    def forward(*arguments: Any) -> Any:
        run = family._wiring.traced if is_traced() else family.run
        return run(arguments[fields:], family.settings(*arguments[:fields]))

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_forward(
            *remember(ctx, family, family.settings(*inputs[:fields]), inputs[fields:], output)
        )
        ctx.results = len(as_tuple(output))

    def backward(ctx: Any, gradient: Any, *_: Any) -> Any:
        return *[None] * fields, *gradients_of(ctx, gradient, ctx.needs_input_grad[fields:])

    def jvp(ctx: Any, *tangents: Any) -> Any:
        _, settings, inputs, result = ctx.call
        tangent = None
        if result.dtype.is_floating_point or result.dtype.is_complex:
            with followed_by_outer_jvp(ctx.saved_tensors) as saved:
                known = Forward(family, settings, inputs, result, tuple(saved), ())
                tangent = rule("tangent", settings)(known, tangents[fields:])
        return tangent if ctx.results == 1 else (tangent, *[None] * (ctx.results - 1))

    def vmap(info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> Any:
        settings = family.settings(*arguments[:fields])
        tensors = tuple(
            tensor.expand(info.batch_size, *tensor.shape) if at is None else tensor.movedim(at, 0)
            for tensor, at in zip(arguments[fields:], in_dims[fields:], strict=True)
        )
        # A call that is wrong for one example may be right with a dim more.
        family.describe(
            [Layout(tuple(t.shape[1:]), t.stride()[1:], t.dtype, t.device) for t in tensors], settings
        )
        output = rule("batched", settings)(family, tensors, settings)
        return output, (0,) * len(output) if isinstance(output, tuple) else 0

    return _function(
        family, forward=forward, setup_context=setup_context, backward=backward, jvp=jvp, vmap=vmap
    )


def _operator(family: "Family") -> Callable[[Tensors, Any], Any]:
    """For `torch.compile` and other tracers. Eager calls bypass it: it costs more than a small call does."""
    name, _, signature = family.schema.partition("(")
    listed = signature.startswith("Tensor[]")
    slots = signature.partition("->")[0].count("Tensor")

    def split(arguments: Sequence[Any]) -> tuple[Tensors, Any]:
        tensors = arguments[0] if listed else [one for one in arguments[:slots] if one is not None]
        fields = (tuple(one) if isinstance(one, list) else one for one in arguments[slots:])
        return tuple(tensors), family.settings(*fields)

    def run(*arguments: Any) -> Any:
        tensors, settings = split(arguments)
        check_no_forward_gradients(settings.name)
        return family.run(tensors, settings)

    def fake(*arguments: Any) -> Any:
        tensors, settings = split(arguments)
        layouts = describe_traced(family, tensors, settings)
        results = tuple(
            tensors[0].new_empty_strided(one.shape, one.strides, dtype=one.dtype) for one in layouts
        )
        return results[0] if len(results) == 1 else results

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors, settings = split(inputs)
        remember(ctx, family, settings, tensors, output)

    def backward(ctx: Any, gradient: Any, *_: Any) -> Any:
        _, settings, inputs, _ = ctx.call
        found = list(
            gradients_of(
                ctx, gradient, ctx.needs_input_grad[0] if listed else ctx.needs_input_grad[: len(inputs)]
            )
        )
        # Torch takes an empty list of numbers for one of tensors.
        nothing: list[Any] = [[] if isinstance(one, tuple) and not one else None for one in settings]
        return *([found] if listed else found + [None] * (slots - len(found))), *nothing

    operator = torch.library.custom_op(f"kernellab::{name}", run, mutates_args=(), schema=f"({signature}")
    operator.register_fake(fake)
    operator.register_autograd(backward, setup_context=setup_context)
    overload = getattr(torch.ops.kernellab, name).default

    def traced(tensors: Tensors, settings: Any) -> Any:
        return overload(
            *([list(tensors)] if listed else [*tensors, *[None] * (slots - len(tensors))]), *settings
        )

    return traced
