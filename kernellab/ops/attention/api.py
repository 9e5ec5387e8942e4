"""`kl.scaled_dot_product_attention` and `kl.varlen_attention`: each checks its arguments and packs them."""

import numbers
import sys
from typing import Any

import torch
from torch.overrides import handle_torch_function

from kernellab.ops.attention.autograd import attend
from kernellab.ops.attention.explanation import AttentionExplanation, explain_call
from kernellab.ops.attention.nested import pack
from kernellab.ops.attention.problem import (
    NAMES,
    NO_WINDOW,
    SDPA,
    SEPARATE_BOUNDS,
    SHARED_BOUNDS,
    VARLEN,
    Options,
    Tensors,
)
from kernellab.ops.attention.usual_nested import attend_usual
from kernellab.runtime.arguments import as_integer, check_is_tensor
from kernellab.runtime.compat.nested import is_jagged
from kernellab.runtime.compat.torch_state import is_traced
from kernellab.runtime.survey import PLAIN_TYPES, overriders

_VARLEN_NAMES = (*NAMES, "cu_seqlens_q", "cu_seqlens_k")
_SDPA_NAMES = (*NAMES, "attn_mask")


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, as torch's function of this name gives it.

    Args:
        query: (..., heads, queries, dim). All three may be nested, with ragged tokens, in either layout.
        key: (..., heads, keys, dim).
        value: (..., heads, keys, value dim).
        attn_mask: for dense tensors: True where a key is visible, or a number to add to each score.
        dropout_p: the chance that a weight is dropped.
        is_causal: whether query i sees only keys 0 to i.
        scale: by default `dim ** -0.5`.
        enable_gqa: whether groups of query heads may share a head of key and value.

    Returns:
        (..., heads, queries, value dim), laid out like `query`. A query that sees no key gives zeros.
    """
    attn_mask, is_causal = _spell_out_bias(query, attn_mask, is_causal)
    options = _options(SDPA, dropout_p, is_causal, scale, enable_gqa, attn_mask is not None)
    tensors: Tensors = (query, key, value) if attn_mask is None else (query, key, value, attn_mask)
    if subclassed := _check_tensors(SDPA, _SDPA_NAMES, tensors):
        arguments = (query, key, value, attn_mask, dropout_p, is_causal)
        return handle_torch_function(
            scaled_dot_product_attention, subclassed, *arguments, scale=scale, enable_gqa=enable_gqa
        )
    if _any_nested(tensors):
        if attn_mask is None and (result := attend_usual(tensors, options)) is not None:
            return result
        packed = pack(tensors[:3], attn_mask, options)
        return packed.wrap(attend(_autocast(packed.tensors), packed.options))
    return attend(_autocast(tensors), options)


def varlen_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    window_size: tuple[int, int] = NO_WINDOW,
) -> torch.Tensor:
    """Attention within each sequence of a packed batch. The options are `scaled_dot_product_attention`'s.

    Args:
        query: (tokens, heads, dim), with any strides.
        key: (key tokens, heads, dim).
        value: (key tokens, heads, value dim).
        cu_seqlens_q: where each sequence of queries starts, and where the last one ends: int32 or int64.
        cu_seqlens_k: the same for keys and values.
        max_seqlen_q: the length of the longest sequence of queries, or more.
        max_seqlen_k: the same for keys.
        window_size: how many keys a query sees to its left and to its right, or -1 for all. It is aligned
            bottom right: a sequence's last query stands at its last key. `is_causal` hides keys on top of it.

    Returns:
        (tokens, heads, value dim), with zeros for any token before the first sequence or after the last.
    """
    options = _options(VARLEN, dropout_p, is_causal, scale, enable_gqa)
    tensors: Tensors = (query, key, value, cu_seqlens_q, cu_seqlens_k)
    if subclassed := _check_tensors(VARLEN, _VARLEN_NAMES, tensors):
        arguments: Any = (*tensors, max_seqlen_q, max_seqlen_k)
        keywords: Any = dict(zip(Options._fields[1:5], options[1:5], strict=True), window_size=window_size)
        return handle_torch_function(varlen_attention, subclassed, *arguments, **keywords)
    return attend(*_packed_call(tensors, options, window_size, max_seqlen_q, max_seqlen_k))


def explain_sdpa(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> AttentionExplanation:
    attn_mask, is_causal = _spell_out_bias(query, attn_mask, is_causal)
    options = _options(SDPA, dropout_p, is_causal, scale, enable_gqa, attn_mask is not None)
    tensors: Tensors = (query, key, value) if attn_mask is None else (query, key, value, attn_mask)
    _check_tensors(SDPA, _SDPA_NAMES, tensors)
    copied: tuple[str, ...] = ()
    if _any_nested(tensors):
        tensors, options, _, copied = pack(tensors[:3], attn_mask, options, dry=True)
    return explain_call(tensors, _autocast(tensors), options, copied)


def explain_varlen(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    window_size: tuple[int, int] = NO_WINDOW,
) -> AttentionExplanation:
    options = _options(VARLEN, dropout_p, is_causal, scale, enable_gqa)
    tensors: Tensors = (query, key, value, cu_seqlens_q, cu_seqlens_k)
    _check_tensors(VARLEN, _VARLEN_NAMES, tensors)
    return explain_call(tensors, *_packed_call(tensors, options, window_size, max_seqlen_q, max_seqlen_k))


def _spell_out_bias(query: torch.Tensor, mask: Any, is_causal: bool) -> tuple[Any, bool]:
    """Torch's `CausalBias` is a tensor of uninitialised elements: only its attributes mean anything."""
    if mask is None or type(mask) in PLAIN_TYPES:
        return mask, is_causal
    # Importing it would load the compiler, and whoever has such a mask has done so.
    bias = sys.modules.get("torch.nn.attention.bias")
    if bias is None or not isinstance(mask, bias.CausalBias):
        return mask, is_causal
    if mask.variant == bias.CausalVariant.UPPER_LEFT or mask.seq_len_q == mask.seq_len_kv:
        return None, True
    check_is_tensor(SDPA, "query", query)
    rows, columns = (
        torch.arange(-size, 0, device=query.device) for size in (mask.seq_len_q, mask.seq_len_kv)
    )
    return columns <= rows[:, None], is_causal


def _packed_call(
    tensors: Tensors, options: Options, window: Any, longest_query: Any, longest_key: Any
) -> tuple[Tensors, Options]:
    shared = tensors[3] is tensors[4]
    return _autocast(tensors[:4] if shared else tensors), Options(
        *options[:6],
        _window(window),
        SHARED_BOUNDS if shared else SEPARATE_BOUNDS,
        _length("max_seqlen_q", longest_query),
        _length("max_seqlen_k", longest_key),
    )


def _window(window: Any) -> tuple[int, ...]:
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise TypeError(f"{VARLEN}(): window_size must be a pair of ints, (left, right), but got {window!r}")
    left, right = window
    if type(left) is not int or type(right) is not int:
        left, right = (as_integer(VARLEN, "window_size", reach) for reach in window)
    if left < -1 or right < -1:
        raise ValueError(
            f"{VARLEN}(): window_size must hold counts of keys, or -1 for no limit, but got ({left}, {right})"
        )
    return left, right


def _length(name: str, value: Any) -> Any:
    if type(value) not in (int, torch.SymInt):
        value = as_integer(VARLEN, name, value)
    if value < 0:
        raise ValueError(f"{VARLEN}(): {name} must not be negative, but got {value}")
    return value


def _options(
    operation: str, dropout_p: Any, is_causal: Any, scale: Any, enable_gqa: Any, has_mask: bool = False
) -> Options:
    if type(dropout_p) is not float:
        dropout_p = _real(operation, "dropout_p", dropout_p)
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{operation}(): dropout_p must be between 0 and 1, but got {dropout_p}")
    if scale is not None and type(scale) is not float:
        scale = _real(operation, "scale", scale)
    if type(is_causal) is not bool or type(enable_gqa) is not bool:
        name, flag = ("enable_gqa", enable_gqa) if type(is_causal) is bool else ("is_causal", is_causal)
        raise TypeError(f"{operation}(): {name} must be a bool, but got {type(flag).__name__}")
    return Options(operation, dropout_p, is_causal, scale, enable_gqa, has_mask)


def _real(operation: str, name: str, value: Any) -> float:
    constant_tensor = isinstance(value, torch.Tensor) and value.dim() == 0 and not value.requires_grad
    if not (constant_tensor or isinstance(value, numbers.Real | torch.SymFloat | torch.SymInt)):
        raise TypeError(f"{operation}(): {name} must be a float, but got {type(value).__name__}")
    return float(value)


def _check_tensors(operation: str, names: tuple[str, ...], tensors: Tensors) -> list[Any] | None:
    """Gives the subclasses, if any, that get the first say in the call."""
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES and not is_jagged(tensor):
            for name, each in zip(names, tensors, strict=False):
                check_is_tensor(operation, name, each)
            return None if is_traced() else overriders(tensors)
    return None


def _any_nested(tensors: Tensors) -> bool:
    return is_jagged(tensors[0]) or tensors[0].is_nested or tensors[1].is_nested or tensors[2].is_nested


def _autocast(tensors: Tensors) -> Tensors:
    """Like torch's attention, ours is an operation that `torch.autocast` runs in lower precision."""
    device = "cuda" if tensors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return tuple(
        tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype != torch.float64 else tensor
        for tensor in tensors
    )
