"""Making blocks, and changing their shapes."""

from typing import Any

import numpy as np

from kernellab.runtime.executor.dtypes import dtype, int32
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.tensors import (
    broadcast_shape,
    cast,
    checked_shape,
    constant,
    tensor,
    to_tensor,
)


def arange(start: int, end: int) -> tensor:
    if not isinstance(start, int) or not isinstance(end, int):
        raise CompilationError(
            "tl.arange's arguments must be constants: declare a size as tl.constexpr, "
            "and add a start afterwards, as in start + tl.arange(0, BLOCK)"
        )
    if end <= start or (end - start) & (end - start - 1):
        raise CompilationError(
            f"tl.arange's range must be a power of 2, but got {start} to {end}: "
            "round it up with triton.next_power_of_2, and mask the rest"
        )
    if start < 0 or end > 2**31:
        raise CompilationError(f"tl.arange must lie between 0 and 2**31, but got {start} to {end}")
    checked_shape([end - start])
    return tensor(np.arange(start, end, dtype=np.int32), int32)


def full(shape: Any, value: Any, dtype: dtype) -> tensor:
    filling = cast(value, dtype)
    if filling.numel > 1:
        raise CompilationError(f"tl.full takes a single value, but got {filling.described()}")
    data = filling.data.reshape(()) if isinstance(value, tensor) else constant(value, dtype).data
    return tensor(np.broadcast_to(data, checked_shape(shape)), dtype)


def zeros(shape: Any, dtype: dtype) -> tensor:
    return full(shape, 0, dtype)


def zeros_like(input: tensor) -> tensor:
    return zeros(input.shape, input.dtype)


def checked_axis(axis: Any, rank: int) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise CompilationError(f"the axis must be a constant that a block of {rank} axes has, but got {axis}")
    return axis % rank


def _spread(values: tuple[Any, ...]) -> Any:
    """Both `f(x, 2, 4)` and `f(x, (2, 4))` are allowed."""
    return values[0] if len(values) == 1 and isinstance(values[0], tuple) else values


def broadcast_to(input: Any, *shape: Any) -> tensor:
    value, wanted = to_tensor(input), checked_shape(_spread(shape))
    if len(value.shape) not in (0, len(wanted)) or broadcast_shape(value, zeros(wanted, int32)) != wanted:
        raise CompilationError(f"cannot broadcast {value.described()} to {wanted}")
    return tensor(np.broadcast_to(value.data, wanted), value.dtype)


def broadcast(input: Any, other: Any) -> tuple[tensor, ...]:
    values = to_tensor(input), to_tensor(other)
    shape = broadcast_shape(*values)
    return tuple(tensor(np.broadcast_to(value.data, shape), value.dtype) for value in values)


def reshape(input: tensor, *shape: Any, can_reorder: bool = False) -> tensor:
    wanted = checked_shape(_spread(shape))
    if np.prod(wanted) != input.numel:
        raise CompilationError(f"cannot reshape {input.described()} to {wanted}")
    return tensor(input.data.reshape(wanted), input.dtype)


def ravel(x: tensor, can_reorder: bool = False) -> tensor:
    return reshape(x, x.numel)


def item(input: tensor) -> tensor:
    return reshape(input, ())


def expand_dims(input: Any, axis: Any) -> tensor:
    value = to_tensor(input)
    return tensor(np.expand_dims(value.data, axis), value.dtype)


def squeeze(x: tensor, dim: int) -> tensor:
    return tensor(x.data.squeeze(dim), x.dtype)


def unsqueeze(x: tensor, dim: int) -> tensor:
    return expand_dims(x, dim)


def permute(input: tensor, *dims: Any) -> tensor:
    return tensor(input.data.transpose(_spread(dims)), input.dtype)


def trans(input: tensor, *dims: Any) -> tensor:
    if not dims and len(input.shape) < 2:
        raise CompilationError(f"tl.trans needs two axes or more, but got {input.described()}")
    return permute(input, *dims) if dims else tensor(input.data.swapaxes(-1, -2), input.dtype)


def flip(x: tensor, dim: int | None = None) -> tensor:
    return tensor(np.flip(x.data, checked_axis(-1 if dim is None else dim, len(x.shape))), x.dtype)


def join(a: Any, b: Any) -> tensor:
    first, second = broadcast(a, b)
    if first.dtype != second.dtype:
        raise CompilationError(f"cannot join blocks of {first.dtype} and {second.dtype}")
    return tensor(np.stack([first.data, second.data], -1), first.dtype)


def split(a: tensor) -> tuple[tensor, tensor]:
    if a.shape[-1:] != (2,):
        raise CompilationError(f"tl.split needs a last axis of 2, but got {a.described()}")
    return tensor(a.data[..., 0], a.dtype), tensor(a.data[..., 1], a.dtype)


def interleave(a: Any, b: Any) -> tensor:
    pairs = join(a, b)
    return tensor(pairs.data.reshape(*pairs.shape[:-2], -1), pairs.dtype)


def cat(input: tensor, other: tensor, can_reorder: bool = False, dim: int = 0) -> tensor:
    first, second = split(join(input, other))
    return tensor(np.concatenate([first.data, second.data], dim), first.dtype)


def gather(src: tensor, index: tensor, axis: int) -> tensor:
    axis = checked_axis(axis, len(src.shape))
    return tensor(np.take_along_axis(src.data, index.data % src.shape[axis], axis), src.dtype)
