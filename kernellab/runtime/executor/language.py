"""The modules `triton` and `triton.language`, as far as the executor has them."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from kernellab.runtime.executor import (
    blocks,
    descriptors,
    dtypes,
    elementwise,
    kernels,
    memory,
    program,
    reductions,
    statements,
    tensors,
)
from kernellab.runtime.executor.errors import CompilationError, UnsupportedError, unknown

_LACKING_IN_TL = (
    "atomic_load atomic_poll atomic_store bitonic_merge block_type const constexpr_type dot_scaled "
    "expect_zero float8e4b15 float8e4b8 float8e4nv float8e5 float8e5b16 inline_asm_elementwise "
    "map_elementwise pair_uniform_to_normal philox philox_impl pi32_t randn4x slice target_info topk "
    "uint_to_uniform_float void core standard random"
)
_METHODS = (
    "broadcast_to trans permute split view item reshape expand_dims cast store reduce associative_scan "
    "gather histogram cdiv softmax ravel max argmax min argmin sum xor_sum reduce_or cumsum cumprod sort "
    "flip squeeze unsqueeze exp exp2 log log2 cos sin sqrt sqrt_rn rsqrt abs erf floor ceil sigmoid"
)


def _module(name: str, members: Mapping[str, Any], lacking: str | None = None) -> Any:
    """Without a list of what is `lacking`, any other name is taken for one that Triton has."""

    def missing(member: str) -> Any:
        if member.startswith("_"):
            raise AttributeError(member)
        if lacking is None:
            raise UnsupportedError(f"{name}.{member}")
        raise unknown(name, member, members, lacking.split())

    module = ModuleType(name, "Stands in for Triton, which is not installed.")
    vars(module).update(members, __getattr__=missing)
    return module


def _from(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _unchanged(input: Any, *hints: Any, **more: Any) -> Any:
    return input


def cdiv(x: Any, div: Any) -> Any:
    return tensors.unwrapped((x + (div - 1)) // div)


def next_power_of_2(n: int) -> int:
    return 1 << (n - 1).bit_length() if n else 0


def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Any, Any]:
    """Numbers the places down the columns of bands of `size_g` rows, where they ran along the rows."""
    top = i // size_g * size_g
    place, height = (i - top) * size_j + j, elementwise.minimum(size_i - top, size_g)
    return top + place % height, place // height


_libdevice = _module("libdevice", elementwise.LIBDEVICE)
_cuda = _module("tl.extra.cuda", {"libdevice": _libdevice})
_members = {
    **dtypes.BY_NAME,
    **elementwise.MATH,
    **memory.ATOMICS,
    **_from(dtypes, "dtype pointer_type"),
    **_from(tensors, "tensor constexpr cast to_tensor add"),
    **_from(program, "program_id num_programs debug_barrier multiple_of"),
    **_from(program, "device_print device_assert static_assert"),
    **_from(blocks, "arange full zeros zeros_like broadcast broadcast_to reshape ravel item expand_dims"),
    **_from(blocks, "squeeze unsqueeze permute trans flip join split interleave cat gather"),
    **_from(elementwise, "PropagateNan maximum minimum clamp where randint4x rand4x randn"),
    **_from(reductions, "reduce associative_scan sum max min argmax argmin xor_sum reduce_or"),
    **_from(reductions, "cumsum cumprod softmax sort histogram dot"),
    **_from(descriptors, "load store tensor_descriptor make_tensor_descriptor make_block_ptr"),
    **dict.fromkeys(("max_contiguous", "max_constancy", "assume", "condition"), _unchanged),
    "sub": tensors.subtract,
    "mul": tensors.multiply,
    "view": blocks.reshape,
    "cdiv": cdiv,
    "swizzle2d": swizzle2d,
    "tuple": tuple,
    "range": statements.counted_range,
    "static_range": statements.static_range,
    "static_print": program.device_print,
    "randint": lambda *arguments, **keywords: elementwise.randint4x(*arguments, **keywords)[0],
    "rand": lambda *arguments, **keywords: elementwise.rand4x(*arguments, **keywords)[0],
    "advance": lambda base, offsets: base.advance(offsets),
    "load_tensor_descriptor": descriptors.tensor_descriptor.load,
    "store_tensor_descriptor": descriptors.tensor_descriptor.store,
    "TRITON_MAX_TENSOR_NUMEL": tensors.MOST_ELEMENTS,
    "math": _module("tl.math", elementwise.MATH, ""),
    "extra": _module("tl.extra", {"libdevice": _libdevice, "cuda": _cuda}),
}
tensors.tensor.methods |= {name: _members[name] for name in (*_METHODS.split(), *memory.ATOMICS)}

tl = _module("tl", _members, _LACKING_IN_TL)
triton = _module(
    "triton",
    {
        **_from(kernels, "jit JITFunction constexpr_function autotune Config heuristics"),
        "__version__": "absent",
        "language": tl,
        "cdiv": cdiv,
        "next_power_of_2": next_power_of_2,
        "set_allocator": _unchanged,
        "CompilationError": CompilationError,
    },
)
