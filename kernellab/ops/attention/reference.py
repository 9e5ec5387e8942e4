"""The definition of attention, one sequence at a time in float64, and what an implementation may cost."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from kernellab.runtime.layout import stored_elements

# Rounding errors, in units of the dtype's epsilon. Half types round the weights and the result. In float32
# the sums and the exponential count too.
_EPSILONS = {torch.float16: 6, torch.bfloat16: 6, torch.float32: 200, torch.float64: 200}
_MOST_SCORES_AT_ONCE = 2**28


def attention_weights(
    query: torch.Tensor, key: torch.Tensor, mask: Any = None, is_causal: bool = False, scale: Any = None
) -> torch.Tensor:
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    scores = query.double() @ key.double().mT * scale
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask.double()
    if is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    sees_a_key = (scores != -math.inf).any(-1, keepdim=True)
    return torch.where(sees_a_key, scores, 0).softmax(-1) * sees_a_key


def sdpa_reference(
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
    """It drops nothing, which is what dropout gives on average."""
    options: dict[str, Any] = {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
    if query.layout == torch.jagged:
        jagged: list[Any] = [query, key, value]
        sides = [(tensor.values(), tensor.offsets(), tensor.lengths()) for tensor in jagged]
        values = _each_sequence(sides, options)
        return torch.nested.nested_tensor_from_jagged(values, *sides[0][1:], jagged_dim=values.dim() - 1)
    if query.is_nested:
        sequences = zip(query.unbind(), key.unbind(), value.unbind(), strict=True)
        return torch.nested.as_nested_tensor([sdpa_reference(*each, **options) for each in sequences])
    if enable_gqa and query.dim() > 2:
        key, value = (
            tensor.double().repeat_interleave(query.shape[-3] // tensor.shape[-3], -3)
            for tensor in (key, value)
        )

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return (attention_weights(query, key, attn_mask, is_causal, scale) @ value.double()).to(query.dtype)

    is_large = query.dim() > 2 and math.prod(query.shape[:-1]) * key.shape[-2] > _MOST_SCORES_AT_ONCE
    is_alike = query.shape[:-2] == key.shape[:-2] == value.shape[:-2]
    if not (is_large and is_alike and (attn_mask is None or attn_mask.dim() <= 2)):
        return attend(query, key, value)
    # A head at a time, and again in a backward pass, so that only one head's scores are ever in memory.
    heads = zip(*(tensor.unbind(-3) for tensor in (query, key, value)), strict=True)
    return torch.stack([checkpoint(attend, *head, use_reentrant=False) for head in heads], -3)


def varlen_reference(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *,
    window_size: tuple[int, int] = (-1, -1),
    **options: Any,
) -> torch.Tensor:
    pairs = ((query, cu_seqlens_q), (key, cu_seqlens_k), (value, cu_seqlens_k))
    sides = [(tokens.transpose(0, 1), offsets, None) for tokens, offsets in pairs]
    return _each_sequence(sides, options, window_size).transpose(0, 1)


def window_mask(query: torch.Tensor, key: torch.Tensor, window: Sequence[int]) -> torch.Tensor | None:
    """Aligned bottom right: the last query stands at the last key. A reach of -1 has no limit."""
    (left, right), queries, keys = window, query.shape[-2], key.shape[-2]
    if left < 0 and right < 0:
        return None
    visible = torch.ones(queries, keys, dtype=torch.bool, device=query.device)
    visible = visible.triu(keys - queries - left) if 0 <= left < keys else visible
    return visible.tril(keys - queries + right) if 0 <= right < queries else visible


def visible_keys(
    queries: int, keys: int, is_causal: bool, window: Sequence[int] = (-1, -1)
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each query, where the keys that it sees begin and stop."""
    (left, right), rows = window, torch.arange(queries)
    begin = rows + (keys - queries - (left if 0 <= left < keys else keys))
    stop = rows + (keys - queries + 1 + (right if 0 <= right < queries else queries))
    begin, stop = begin.clamp(min=0), stop.clamp(max=keys)
    return begin, begin.maximum(stop.minimum(rows + 1) if is_causal else stop)


def _each_sequence(
    sides: list[Any], options: dict[str, Any], window: Sequence[int] = (-1, -1)
) -> torch.Tensor:
    """Each side is its tokens, offsets and lengths. A token that is in no sequence gives zeros."""
    places = []
    for _, offsets, lengths in sides:
        spans = zip(offsets.tolist(), (offsets.diff() if lengths is None else lengths).tolist(), strict=False)
        places.append([torch.arange(0), *(torch.arange(start, start + length) for start, length in spans)])
    indices = [torch.cat(place).to(sides[0][0].device) for place in places]
    pieces = [
        side[0].index_select(-2, index).split([len(each) for each in place], -2)
        for side, index, place in zip(sides, indices, places, strict=True)
    ]
    outputs = [
        sdpa_reference(query, key, value, window_mask(query, key, window), **options)
        for query, key, value in zip(*pieces, strict=True)
    ]
    output = torch.cat(outputs, -2)
    shape = (*output.shape[:-2], sides[0][0].shape[-2], output.shape[-1])
    return output.new_zeros(shape).index_copy(-2, indices[0], output)


def sdpa_tolerance(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[float, float]:
    """Errors grow with the values and with the scores. With dropout, any finite result passes."""
    if dropout_p:
        return 0.0, math.inf
    tf32 = (
        query.is_cuda and query.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )
    dtype = torch.float16 if tf32 else query.dtype
    error = _EPSILONS[dtype] * torch.finfo(dtype).eps * (4 if tf32 else 1)
    spread = (
        _typical(query) * _typical(key) * (1 if scale is None else abs(scale) * math.sqrt(query.size(-1)))
    )
    return error / 2, error * _typical(value) * max(spread, 1)


def varlen_tolerance(query: Any, key: Any, value: Any, *bounds: Any, **keywords: Any) -> tuple[float, float]:
    return sdpa_tolerance(
        query, key, value, None, keywords.get("dropout_p", 0.0), scale=keywords.get("scale")
    )


def _typical(tensor: torch.Tensor) -> float:
    elements = tensor.detach().values() if tensor.is_nested else tensor.detach()
    return float(torch.linalg.vector_norm(elements.double())) / math.sqrt(max(elements.numel(), 1))


def least_bytes(query: Any, key: Any, value: Any, *others: Any, **keywords: Any) -> int:
    """Every tensor is read once, and the output written once."""
    tensors = [
        each for each in (query, key, value, *others, *keywords.values()) if isinstance(each, torch.Tensor)
    ]
    read = sum(
        (each.numel() if each.is_nested else stored_elements(each)) * each.itemsize for each in tensors
    )
    return int(read + query.numel() // max(query.size(-1), 1) * value.size(-1) * query.itemsize)


def sdpa_flops(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **_: Any,
) -> tuple[int, int]:
    """What a mask hides counts too. Nested tensors are not counted."""
    if query.is_nested:
        return 0, 0
    heads = max(math.prod(tensor.shape[:-2]) for tensor in (query, key, value))
    return _flops(heads, [(query.size(-2), key.size(-2))], query.size(-1), value.size(-1), is_causal)


def varlen_flops(
    query: Any, key: Any, value: Any, cu_seqlens_q: Any, cu_seqlens_k: Any, *_: Any, **options: Any
) -> tuple[int, int]:
    lengths = zip(cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist(), strict=True)
    band = options.get("is_causal", False), options.get("window_size", (-1, -1))
    return _flops(max(query.size(1), key.size(1)), lengths, query.size(-1), value.size(-1), *band)


def _flops(
    heads: int, lengths: Iterable[tuple[int, int]], dim: int, value_dim: int, *band: Any
) -> tuple[int, int]:
    """Forward there are `Q @ K.T` and `P @ V`. Backward, the first again, dQ and dK, and dP and dV."""
    pairs = 0
    for (queries, keys), sequences in Counter(lengths).items():
        begin, stop = visible_keys(queries, keys, *band)
        pairs += sequences * heads * int((stop - begin).sum())
    return 2 * pairs * (dim + value_dim), 2 * pairs * (3 * dim + 2 * value_dim)
