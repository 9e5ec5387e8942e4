"""PyTorch pull request 87241: the guards of scaled dot-product attention on nested tensors.

A reconstruction in Python of checks that were C++, from the pull request's page and from PyTorch's source on
either side of it, not from its diff. It differs from the original:

- Every version ends in the same kernel, `kernellab.varlen_attention`, so only the work before it differs.
- A call that fails a guard raises, where the original fell back on unfused attention.
- The storage check always runs, where the original let a contiguous tensor through without it.
- Every version refuses an empty sequence, by whose length the new check would divide.
- Division rounds down, and not towards zero. That matters only if the sequences are out of order.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from kernellab.ops.attention.api import varlen_attention
from kernellab.runtime.compat import nested
from kernellab.runtime.guards import Guard, Path
from kernellab.studies.tracing import report
from kernellab.workloads import Sequences, TensorSpec, Workload, build

Numbers = Sequence[int]
Strides = Sequence[Numbers]
"""For each sequence, the strides of its tokens, heads and dim."""
StorageCheck = Callable[[Numbers, Strides, Numbers], bool]

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class Call(NamedTuple):
    """The tensors are strided nested ones of shape (batch, heads, tokens, dim)."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    mask: torch.Tensor | None = None


def gaps(offsets: Numbers) -> list[int]:
    return [following - offset for offset, following in pairwise(offsets)]


def regular(strides: Strides) -> bool:
    """The strides descend, and every sequence has the same ones."""
    first = strides[0]
    return all(outer > inner for outer, inner in pairwise(first)) and all(each == first for each in strides)


def storage_before(lengths: Numbers, strides: Strides, offsets: Numbers) -> bool:
    """Neighbouring sequences begin a constant distance apart."""
    return regular(strides) and len(set(gaps(offsets))) <= 1


def storage_after(lengths: Numbers, strides: Strides, offsets: Numbers) -> bool:
    """Each gap is a constant multiple of the sequence before it, as the ratio was written for review."""
    stride = strides[0][0]
    pairs = zip(gaps(offsets), lengths, strict=False)
    return regular(strides) and len({gap // size * stride for gap, size in pairs}) <= 1


def storage_later(lengths: Numbers, strides: Strides, offsets: Numbers) -> bool:
    """The same, with the brackets that later versions have."""
    stride = strides[0][0]
    pairs = zip(gaps(offsets), lengths, strict=False)
    return regular(strides) and len({gap // (size * stride) for gap, size in pairs}) <= 1


def make_guards() -> list[Guard[Call]]:
    """Each has a name, a test of host metadata, and a message that is built only on request."""
    return [
        Guard("enabled", lambda c: torch.backends.cuda.mem_efficient_sdp_enabled(), lambda c: "it is off"),
        Guard("dims", lambda c: all(t.dim() == 4 for t in c[:3]), lambda c: "all three must have 4 dims"),
        Guard("no mask", lambda c: c.mask is None, lambda c: "the kernel takes no mask"),
        Guard("dtype", lambda c: c.query.dtype in _DTYPES, lambda c: f"no kernel for {c.query.dtype}"),
        Guard(
            "head dim",
            lambda c: c.query.size(-1) % 8 == 0 and c.query.size(-1) <= 128,
            lambda c: f"{c.query.size(-1)} is not a multiple of 8 up to 128",
        ),
        Guard("architecture", lambda c: _is_recent(c.query.device), lambda c: "this GPU is too old"),
    ]


GUARDS = tuple(make_guards())


def guards_before(call: Call) -> bool:
    """Builds its list anew for every call."""
    return all(guard.holds(call) for guard in make_guards())


def guards_after(call: Call) -> bool:
    """The list is a constant. Like the old chain, it stops at the first failure."""
    return all(guard.holds(call) for guard in GUARDS)


def as_tokens(tensor: torch.Tensor, check: StorageCheck | None) -> tuple[torch.Tensor, bool]:
    """All sequences as one (tokens, heads, dim) tensor, and whether that took a copy."""
    sizes, strides, offsets = _tokens_first(tensor)
    copied = check is not None and not check(sizes[:, 0].tolist(), strides.tolist(), offsets.tolist())
    if copied:
        tensor = tensor.transpose(1, 2).contiguous().transpose(1, 2)
        sizes, strides, offsets = _tokens_first(tensor)
    # The view knows where the first sequence begins, and takes all the others on trust.
    shape = (sizes[:, 0].sum(), *sizes[0, 1:])
    return tensor.values().as_strided(shape, strides[0].tolist(), offsets[0]), copied


def unchecked(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """No guard and no storage check: the least that such a call can cost."""
    return _attend(Call(query, key, value), lambda call: True, None)


def before(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attn_mask: torch.Tensor | None = None
) -> torch.Tensor:
    """A reconstruction of attention on nested tensors before the pull request."""
    return _attend(Call(query, key, value, attn_mask), guards_before, storage_before)


def after(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attn_mask: torch.Tensor | None = None
) -> torch.Tensor:
    """The same with the new storage check, as it was written for review, and a constant list of guards.

    The merged check may differ. The list became a constant at about that time, perhaps in another change.
    """
    return _attend(Call(query, key, value, attn_mask), guards_after, storage_after)


def averaging(values: Sequence[float], lengths: Numbers, unused: Numbers) -> tuple[torch.Tensor, ...]:
    """A query, key and value whose attention gives each token the mean of its sequence's values.

    `values` has a number for each token in the storage, where `unused[i]` tokens follow sequence `i`.
    """
    batch = Sequences(lengths, gaps=unused)
    if len(values) != (stored := sum(lengths) + sum(unused)):
        raise ValueError(f"averaging(): the storage holds {stored} tokens, but got {len(values)} values")
    spec = TensorSpec((2, "tokens", 8), permute=(1, 0, 2), nested="strided", values=("uniform", 0, 0))
    inputs = build(Workload("scaled_dot_product_attention", [spec] * 3, sequences={"tokens": batch})).args
    inputs[2].values().view(stored, -1).copy_(torch.tensor(values)[:, None])
    return inputs


def _attend(call: Call, guards: Callable[[Call], bool], check: StorageCheck | None) -> torch.Tensor:
    for name, tensor in zip(Call._fields, call[:3], strict=False):
        if not (isinstance(tensor, torch.Tensor) and tensor.is_nested and tensor.layout == torch.strided):
            raise TypeError(f"attention: in this study, {name} must be a nested tensor in the strided layout")
    if not guards(call):
        # Only now does a second pass build a message.
        raise RuntimeError(f"no fused kernel takes this call. {Path('fused', GUARDS).refusal(call)}")
    queries, keys, values = map(_lengths, call[:3])
    if len(queries) != len(keys) or not np.array_equal(keys, values):
        raise RuntimeError(
            "attention: all three must have as many sequences, and key and value equal lengths"
        )
    if not (queries.all() and keys.all()):
        raise NotImplementedError("attention: this study takes no empty sequence; kernellab's attention does")
    (query, key, value), copied = zip(*(as_tokens(tensor, check) for tensor in call[:3]), strict=True)
    report("copied" if any(copied) else "in place", range(3), sum(copied))
    edges = np.zeros((2, len(queries) + 1), np.int32)
    np.cumsum((queries, keys), axis=1, out=edges[:, 1:])
    query_edges, key_edges = torch.from_numpy(edges).to(query.device, non_blocking=True)
    output = varlen_attention(query, key, value, query_edges, key_edges, int(queries.max()), int(keys.max()))
    return nested.strided_nested(output.contiguous(), queries).transpose(1, 2)


def _tokens_first(tensor: torch.Tensor) -> tuple[Any, Any, Any]:
    sizes, strides, offsets = nested.components(tensor)
    return sizes[:, (1, 0, 2)], strides[:, (1, 0, 2)], offsets


def _lengths(tensor: torch.Tensor) -> Any:
    return nested.components(tensor)[0][:, 1]


def _is_recent(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (7, 5)
