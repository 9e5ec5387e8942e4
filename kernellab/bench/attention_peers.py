"""Torch's attention held to one of its back ends, and FlexAttention."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernellab.ops.attention.problem import NO_WINDOW, SDPA, VARLEN
from kernellab.ops.attention.reference import visible_keys
from kernellab.ops.operation import Operation, UnsuitedError
from kernellab.workloads import Workload

BACK_ENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
FLEX = "flex"


def back_end(name: str, operation: Operation, workload: Workload, device: torch.device) -> Callable[..., Any]:
    if operation.name != SDPA:
        raise UnsuitedError(f"it is a back end of {SDPA} only")

    def attend(*args: Any, **kwargs: Any) -> Any:
        with sdpa_kernel(BACK_ENDS[name]):
            return operation.torch_function(*args, **kwargs)

    def try_out(*args: Any, **kwargs: Any) -> Callable[..., Any]:
        try:
            with warnings.catch_warnings():  # Every other back end would say that it is switched off.
                warnings.simplefilter("ignore")
                attend(*args, **kwargs)
        except RuntimeError as error:
            if "No available kernel" in str(error) or "No viable backend" in str(error):
                raise UnsuitedError("this back end does not take the call") from None
            raise
        return attend

    return _made_at_first_call(try_out)


def flex(operation: Operation, workload: Workload, device: torch.device) -> Callable[..., Any]:
    if operation.name not in (SDPA, VARLEN):
        raise UnsuitedError("it computes only attention")
    if workload.new_shapes:
        raise UnsuitedError("it is compiled for exact shapes")
    return _made_at_first_call(_flex_dense if operation.name == SDPA else _flex_packed)


def _made_at_first_call(make: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """The first call is the check, which is not timed."""
    made: list[Callable[..., Any]] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        if not made:
            made.append(make(*args, **kwargs))
        return made[0](*args, **kwargs)

    return call


def _flex_dense(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Callable[..., Any]:
    if query.is_nested or query.dim() != 4 or attn_mask is not None or dropout_p:
        raise UnsuitedError("it is tried on dense tensors of four dims, with no mask and no dropout")
    sees = (lambda batch, head, row, column: column <= row) if is_causal else None
    attend = _compiled(sees, query.size(2), key.size(2), query.device, options)
    return lambda query, key, value, *_, **__: attend(query, key, value)


def _flex_packed(
    query: Any,
    key: Any,
    value: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    *longest: int,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    window_size: Any = NO_WINDOW,
    **options: Any,
) -> Callable[..., Any]:
    """All tokens are one sequence, in which each query sees a range of keys."""
    if dropout_p:
        raise UnsuitedError("it has no dropout")
    begin, stop = torch.zeros(2, len(query), dtype=torch.int32)
    queries, keys = cu_seqlens_q.tolist(), cu_seqlens_k.tolist()
    for first, after, first_key, after_keys in zip(queries, queries[1:], keys, keys[1:], strict=False):
        seen = visible_keys(after - first, after_keys - first_key, is_causal, window_size)
        begin[first:after], stop[first:after] = (first_key + edge for edge in seen)
    begin, stop = begin.to(query.device), stop.to(query.device)

    def sees(batch: Any, head: Any, row: Any, column: Any) -> Any:
        return (begin[row] <= column) & (column < stop[row])

    attend = _compiled(sees, len(query), len(key), query.device, options)
    return lambda *args, **_: attend(*(tokens.transpose(0, 1)[None] for tokens in args[:3]))[0].transpose(
        0, 1
    )


def _compiled(sees: Any, queries: int, keys: int, device: torch.device, options: Any) -> Callable[..., Any]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    blocks = sees and create_block_mask(sees, None, None, queries, keys, device)
    # Each row gets a compilation of its own; without the reset, later rows would hit the recompile limit.
    torch.compiler.reset()
    attend: Any = torch.compile(flex_attention, fullgraph=True, dynamic=False)
    return lambda *tensors: attend(*tensors, block_mask=blocks, **options)
