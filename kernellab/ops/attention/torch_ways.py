"""The ways in which torch can attend within the sequences of a packed batch, for the benchmark to race.

Each gets its inputs in the form that suits it, so converting them is no part of its time.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as torch_attention

from kernellab.ops.attention.problem import NO_WINDOW
from kernellab.ops.attention.reference import window_mask
from kernellab.ops.operation import Form, Restated, UnsuitedError


def _as_given(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _varlen(
    query: Any,
    key: Any,
    value: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    **options: Any,
) -> Restated:
    if not query.is_cuda or query.dtype not in (torch.float16, torch.bfloat16) or options.get("dropout_p"):
        raise UnsuitedError("it takes only half types on a GPU, without dropout")
    if torch.cuda.get_device_capability(query.device) < (8, 0):
        raise UnsuitedError("it needs sm_80 or newer")
    if torch.__version__ < "2.11":
        raise UnsuitedError("it has these arguments from torch 2.11 on")
    from torch.nn.attention.varlen import varlen_attn

    keywords = {
        name: options[name] for name in ("scale", "enable_gqa") if options.get(name) not in (None, False)
    }
    bounds = (cu_seqlens_q.int(), cu_seqlens_k.int(), max_seqlen_q, max_seqlen_k)
    left, right = options.get("window_size", NO_WINDOW)
    window = (left, 0 if options.get("is_causal") else right)
    return Restated(
        lambda query, key, value: varlen_attn(query, key, value, *bounds, window_size=window, **keywords),
        (Form(_as_given, _as_given),) * 4,
    )


def _restated(
    function: Callable[..., Any], form: Callable[..., Form], arguments: tuple[Any, ...]
) -> Restated:
    query, key, _, cu_seqlens_q, cu_seqlens_k, *_ = arguments
    for tokens, offsets in ((query, cu_seqlens_q), (key, cu_seqlens_k)):
        if int(offsets[-1] - offsets[0]) != len(tokens):
            raise UnsuitedError("some tokens are in no sequence")
    queries = form(cu_seqlens_q.long())
    keys = queries if cu_seqlens_k is cu_seqlens_q else form(cu_seqlens_k.long())
    return Restated(function, (queries, keys, keys, queries))


def _jagged_form(offsets: torch.Tensor) -> Form:
    shortest, longest = map(int, offsets.diff().aminmax())
    nest = partial(
        torch.nested.nested_tensor_from_jagged, offsets=offsets, min_seqlen=shortest, max_seqlen=longest
    )
    return Form(lambda tokens: nest(tokens).transpose(1, 2), lambda jagged: jagged.values().transpose(0, 1))


def _padded_form(offsets: torch.Tensor) -> Form:
    present = _present(offsets)

    def pad(tokens: torch.Tensor) -> torch.Tensor:
        padded = tokens.new_zeros((*present.shape, *tokens.shape[1:]))
        padded[present] = tokens
        return padded.transpose(1, 2)

    return Form(pad, lambda padded: padded.transpose(1, 2)[present])


def _present(offsets: torch.Tensor) -> torch.Tensor:
    lengths = offsets.diff()
    return torch.arange(int(lengths.max()), device=offsets.device) < lengths[:, None]


def _listed_form(offsets: torch.Tensor) -> Form:
    lengths = offsets.diff().tolist()
    return Form(
        lambda tokens: tokens.transpose(0, 1)[None].split(lengths, 2),
        lambda pieces: torch.cat(list(pieces), 2)[0].transpose(0, 1),
    )


def _refuse_window(window_size: Sequence[int]) -> None:
    if tuple(window_size) != NO_WINDOW:
        raise UnsuitedError("it has no window")


def _jagged(*arguments: Any, window_size: Sequence[int] = NO_WINDOW, **options: Any) -> Restated:
    _refuse_window(window_size)
    return _restated(partial(torch_attention, **options), _jagged_form, arguments)


def _padded(*arguments: Any, window_size: Sequence[int] = NO_WINDOW, **options: Any) -> Restated:
    _refuse_window(window_size)
    queries, keys = _present(arguments[3]), _present(arguments[4])
    # A causal query never sees the padding after its own sequence, and torch is faster without a mask.
    unseen = options.get("is_causal") and bool((queries.sum(1) <= keys.sum(1)).all())
    mask = None if unseen or bool(keys.all()) else keys[:, None, None]
    return _restated(partial(torch_attention, attn_mask=mask, **options), _padded_form, arguments)


def _loop(
    *arguments: Any, window_size: Sequence[int] = NO_WINDOW, is_causal: bool = False, **options: Any
) -> Restated:
    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        mask = window_mask(query, key, window_size)
        if mask is None:
            return torch_attention(query, key, value, is_causal=is_causal, **options)
        return torch_attention(query, key, value, mask.tril() if is_causal else mask, **options)

    def each_sequence(*sides: Any) -> list[torch.Tensor]:
        return list(map(attend, *sides))

    return _restated(each_sequence, _listed_form, arguments)


WAYS: Mapping[str, Callable[..., Restated]] = {
    "jagged": _jagged,
    "varlen_attn": _varlen,
    "padded": _padded,
    "loop": _loop,
}


def varlen_by_torch(*arguments: Any, **options: Any) -> Any:
    """Torch's answer to a call of `varlen_attention`, from packed tokens to packed tokens."""
    try:
        way = _varlen(*arguments, **options)
    except UnsuitedError:
        way = _loop(*arguments, **options)
    inputs = (form.convert(tensor) for form, tensor in zip(way.forms, arguments[:3], strict=False))
    return way.forms[-1].restore(way.function(*inputs))
