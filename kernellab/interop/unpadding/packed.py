"""A tensor that has the padded shape, and holds the rows of the kept tokens alone.

Poolers, heads and losses run on it unchanged. An operation is carried out only if its result cannot depend on
what the padded model would have had at the other places. Any other ends the attempt.
"""

import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernellab.interop.forms import argument
from kernellab.interop.unpadding.attempts import current
from kernellab.interop.unpadding.packing import CannotPackError, Packing

Keywords = dict[str, Any]


class Packed(Tensor):
    rows: Tensor
    packing: Packing
    whole: Tensor | None = None
    """The plain tensor that `rows` were gathered from, if gradients are to pass through one."""

    @staticmethod
    def of(rows: Tensor, packing: Packing) -> "Packed":
        # One number stands behind the whole shape. Code that reads it past torch gets NaN, and not garbage.
        filler = rows.new_full((), math.nan if rows.is_floating_point() else 0)
        packed = filler.expand(*packing.places.shape, *rows.shape[1:]).as_subclass(Packed)
        packed.rows, packed.packing = rows, packing
        return packed

    def on_graph(self) -> "Packed":
        """The same numbers by way of the padded form, so that a program can ask for that one's gradient."""
        if self.whole is not None:
            return self
        packing = self.packing
        whole = packing.scatter_real(self.rows)
        rows = packing.gather(whole)
        if packing.batch.key_rows is not None:
            rows = rows.where(packing.real_rows[(..., *[None] * (rows.dim() - 1))], self.rows)
        packed = Packed.of(rows, packing)
        packed.whole = whole
        return packed

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name.strip("_") if name[:2] == "__" else name  # type: ignore[attr-defined]
        if name in _OF_THE_SHAPE:
            return super().__torch_function__(func, (), args, kwargs)
        if name in _OF_THE_ROWS:
            return func(args[0].rows, *args[1:], **kwargs)
        attempt = current.attempt
        if attempt is None or not attempt.has_packed:  # A hook kept it, and the call is over.
            return func(*filled(list(args)), **filled(dict(kwargs)))
        try:
            if attempt.tracks_gradients and not torch.is_grad_enabled():
                first = next(one for one in tensors_of((args, kwargs)) if isinstance(one, Packed))
                if first.rows.requires_grad:
                    raise CannotPackError(
                        "its tokens pass an autograd function or a checkpoint after the layers"
                    )
            result = _RULES[name](func, args, kwargs) if name in _RULES else NotImplemented
            if result is NotImplemented:
                raise CannotPackError(
                    f"it applies `{name}` to the layers' result, which may read padded places"
                )
        except CannotPackError as error:
            attempt.failure = error
            raise
        return result


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Tuples are made anew. Lists, mappings and dataclasses change in place, and keep their class."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple):
        parts = [map_tensors(function, part) for part in value]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if isinstance(value, list | MutableMapping):
        for key, old in list(enumerate(value) if isinstance(value, list) else value.items()):
            if (new := map_tensors(function, old)) is not old:
                value[key] = new
    elif is_dataclass(value) and not isinstance(value, type):
        for one in fields(value):
            object.__setattr__(value, one.name, map_tensors(function, getattr(value, one.name, None)))
    return value


def tensors_of(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_of(part)


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def filled(value: Any) -> Any:
    """With a plain tensor for each packed one, which has zeros at the padded places."""
    done: dict[int, tuple[Tensor, Tensor]] = {}

    def fill(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Packed):
            return tensor
        if tensor.whole is not None:
            return tensor.whole
        if id(tensor) not in done:
            done[id(tensor)] = tensor, tensor.packing.scatter_real(tensor.rows)
        return done[id(tensor)][1]

    return map_tensors(fill, value)


def _subject(args: Any, kwargs: Keywords) -> Packed | None:
    """The first argument, if it is the only packed one."""
    alone = args and not any(isinstance(one, Packed) for one in tensors_of((args[1:], kwargs)))
    return args[0] if alone and isinstance(args[0], Packed) else None


def _ranked(x: Packed) -> Tensor:
    """The rows with as many dims as `x`, so that a `dim` means the same for both."""
    return x.rows[(None,) * (x.packing.rank - 1)]


def _repacked(result: Any, packing: Packing) -> Any:
    return map_tensors(lambda rows: Packed.of(rows.flatten(0, packing.rank - 1), packing), result)


def _part(*rows: Tensor) -> None:
    assert current.attempt is not None
    current.attempt.parted += rows


def _is_parted(rows: Tensor) -> bool:
    assert current.attempt is not None
    return any(storage_of(one) == storage_of(rows) for one in current.attempt.parted)


def _unary(func: Any, args: Any, kwargs: Keywords) -> Any:
    if (x := _subject(args, kwargs)) is None:
        return NotImplemented
    if kwargs.get("inplace") and (x.whole is not None or _is_parted(x.rows)):
        return NotImplemented
    rows = func(x.rows, *args[1:], **kwargs)
    if rows.device != x.rows.device:
        return NotImplemented
    return x if rows is x.rows else Packed.of(rows, x.packing)


def _cast(func: Any, args: Any, kwargs: Keywords) -> Any:
    """Of the second argument, only the dtype and the device count."""
    rest = [one.rows if isinstance(one, Packed) else one for one in args[1:]]
    return (
        _unary(func, (args[0], *rest), kwargs)
        if isinstance(args[0], Packed)
        else func(args[0], *rest, **kwargs)
    )


def _on_features(func: Any, args: Any, kwargs: Keywords) -> Any:
    """A product with a matrix, or a norm, over dims that come after the tokens."""
    x, other = _subject(args, kwargs), argument(args, kwargs, 1, "normalized_shape")
    if x is None or (isinstance(other, Tensor) and other.dim() != 2):
        return NotImplemented
    dims = len(other) if isinstance(other, tuple | list) else 1
    return _unary(func, args, kwargs) if dims < x.rows.dim() else NotImplemented


def _along(position: int, default: int | None = None) -> Callable[[Any, Any, Keywords], Any]:
    """For an operation with a `dim` at this position, which must come after the tokens."""

    def rule(func: Any, args: Any, kwargs: Keywords) -> Any:
        x, dims = _subject(args, kwargs), argument(args, kwargs, position, "dim")
        dims = default if dims is None else dims
        dims = dims if isinstance(dims, tuple | list) else [dims]
        if x is None or not dims or not all(isinstance(dim, int) for dim in dims):
            return NotImplemented
        rank = x.dim() + (func.__name__ == "unsqueeze")
        if any(dim % rank < x.packing.rank for dim in dims):
            return NotImplemented
        return _repacked(func(_ranked(x), *args[1:], **kwargs), x.packing)

    return rule


def _elementwise(func: Any, args: Any, kwargs: Keywords) -> Any:
    operands = list(tensors_of((args, kwargs)))
    packed = [one for one in operands if isinstance(one, Packed)]
    packing, rank = packed[0].packing, packed[0].dim()
    lead = packing.places.shape
    shape = torch.broadcast_shapes(*(one.shape for one in operands))
    if "out" in kwargs or len(shape) != rank or shape[: len(lead)] != lead:
        return NotImplemented
    if any(one.packing is not packing or one.dim() != rank for one in packed):
        return NotImplemented

    def rows_of(operand: Tensor) -> Tensor:
        if isinstance(operand, Packed):
            return operand.rows
        if operand.dim() <= rank - len(lead):
            return operand
        operand = operand[(None,) * (rank - operand.dim())]
        return packing.gather(operand.expand(*lead, *operand.shape[len(lead) :]))

    return Packed.of(func(*map_tensors(rows_of, tuple(args)), **map_tensors(rows_of, dict(kwargs))), packing)


def _masking(hides: Callable[[Tensor], Tensor]) -> Callable[[Any, Any, Keywords], Any]:
    """A product with a mask, or a fill by one: if that hides every missing row, the result is whole."""

    def rule(func: Any, args: Any, kwargs: Keywords) -> Any:
        packed = [one for one in args[:2] if isinstance(one, Packed)]
        masks = [one for one in args[:2] if isinstance(one, Tensor) and not isinstance(one, Packed)]
        if (
            len(packed) == len(masks) == 1
            and masks[0].dim() == packed[0].dim()
            and not masks[0].requires_grad
        ):
            x, missing = packed[0], packed[0].packing.missing
            if (hides(masks[0]) | ~missing[(..., *[None] * (x.rows.dim() - 1))]).all():
                return func(*(x.packing.scatter(x.rows) if one is x else one for one in args), **kwargs)
        return _elementwise(func, args, kwargs)

    return rule


def _index(func: Any, args: Any, kwargs: Keywords) -> Any:
    if (x := _subject(args, kwargs)) is None:
        return NotImplemented
    index = list(args[1]) if isinstance(args[1], tuple) else [args[1]]
    widths = [_dims_indexed(part) for part in index]
    if (at := next((at for at, part in enumerate(index) if part is ...), None)) is not None:
        spread = x.dim() - sum(widths)
        index[at : at + 1], widths[at : at + 1] = [slice(None)] * spread, [1] * spread
    cut = next((at for at in range(len(index)) if sum(widths[:at]) >= x.packing.rank), len(index))
    tokens, features = tuple(index[:cut]), index[cut:]
    basic = all(part is None or isinstance(part, int | slice) for part in features)
    if sum(widths[:cut]) > x.packing.rank or not basic:
        return NotImplemented
    rows = x.rows[(slice(None), *features)]
    sliced = all(isinstance(part, slice) for part in tokens)
    if sliced and x.packing.places[tokens].shape == x.packing.places.shape:
        return Packed.of(rows, x.packing)
    packing, rows = x.packing.rearranged(lambda places: places[tokens], rows)
    is_view = all(part is None or isinstance(part, int | slice) for part in tokens)
    if is_view:
        _part(x.rows, rows)
    if sliced and min(packing.places.shape) > 1:
        return Packed.of(rows, packing)
    packing.require("a pooler or a head")
    result = packing.scatter(rows)
    if is_view and current.attempt is not None:
        current.attempt.slices.append((result, result.detach().clone()))
    return result


def _dims_indexed(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.dim() if isinstance(part, Tensor) and part.dtype == torch.bool else 1


def _reshape(func: Any, args: Any, kwargs: Keywords) -> Any:
    if (x := _subject(args, kwargs)) is None:
        return NotImplemented
    outline = func(torch.empty(x.shape, dtype=x.dtype, device="meta"), *args[1:], **kwargs)
    shape, places = outline.shape, x.packing.places
    if outline.dtype != x.dtype:
        return NotImplemented
    if shape[: places.dim()] == places.shape:
        return Packed.of(x.rows.reshape(len(x.rows), *shape[places.dim() :]), x.packing)
    for rank in range(1, len(shape) + 1):
        if shape[:rank].numel() == places.numel():
            packing = replace(x.packing, places=places.reshape(shape[:rank]))
            return Packed.of(x.rows.reshape(len(x.rows), *shape[rank:]), packing)
    return NotImplemented


def _transpose(func: Any, args: Any, kwargs: Keywords) -> Any:
    x = _subject(args, kwargs)
    if x is None or kwargs or max(dims := [dim % x.dim() for dim in args[1:]]) >= x.packing.rank:
        return NotImplemented
    packing, rows = x.packing.rearranged(lambda places: places.transpose(*dims), x.rows)
    _part(x.rows, rows)
    return Packed.of(rows, packing)


def _cross_entropy(func: Any, args: Any, kwargs: Keywords) -> Any:
    x = _subject(args, kwargs)
    if func is not functional.cross_entropy or x is None or (x.dim(), x.packing.rank) != (2, 1):
        raise CannotPackError("its loss is taken over all places, the padded ones too")
    target, packing = args[1], x.packing
    if target.shape != packing.places.shape:
        return NotImplemented
    packing.require("its loss, whose labels are not -100 there,", target != kwargs["ignore_index"])
    loss = func(x.rows, packing.gather(target), **kwargs)
    return packing.scatter(loss) if loss.dim() else loss


_OF_THE_SHAPE = frozenset(["shape", "size", "dim", "ndim", "ndimension", "numel", "len"])
_OF_THE_ROWS = frozenset(
    {"dtype", "device", "layout", "requires_grad", "is_cuda", "is_cpu", "is_meta", "is_nested", "is_sparse"}
    | {"is_floating_point", "is_complex", "new_zeros", "new_ones", "new_empty", "new_full", "new_tensor"}
)
_RULES: dict[str, Callable[[Any, Any, Keywords], Any]] = {
    name: rule
    for names, rule in (
        ("float half bfloat16 double cpu contiguous clone detach dropout", _unary),
        ("gelu relu silu mish elu leaky_relu softplus tanh sigmoid", _unary),
        ("exp log sqrt rsqrt square abs neg erf", _unary),
        ("to type_as", _cast),
        ("linear matmul layer_norm rms_norm", _on_features),
        ("add radd sub rsub div truediv rtruediv rdiv pow clamp", _elementwise),
        ("mul rmul", _masking(lambda factor: factor == 0)),
        ("masked_fill", _masking(lambda mask: mask)),
        ("mean sum var amax argmax softmax log_softmax squeeze unsqueeze", _along(1)),
        ("unbind", _along(1, default=0)),
        ("split chunk", _along(2, default=0)),
        ("normalize norm", _along(2)),
        ("getitem", _index),
        ("view reshape flatten", _reshape),
        ("transpose", _transpose),
        ("cross_entropy", _cross_entropy),
    )
    for name in names.split()
}
