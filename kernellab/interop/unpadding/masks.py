"""The mask that a model built for its padded batch, read as a window over packed sequences."""

from functools import cached_property

import torch
from torch import Tensor

from kernellab.interop.unpadding.packing import Batch, CannotPackError
from kernellab.ops.attention.api import varlen_attention

_UNLIMITED = -1
# A score that is lowered by this much has a weight of exactly zero.
_HIDDEN = -1e4


class PackedMask:
    """Travels through a layer in place of its mask. So a checkpoint's second run finds its batch too.

    It is no tensor: a layer that would compute with its mask fails, and is not served.
    """

    def __init__(self, batch: Batch, padded: Tensor | None) -> None:
        """`padded` is (batch or 1, heads or 1, queries or 1, keys). None hides only the padding."""
        self.batch = batch
        self.padded = padded

    @cached_property
    def window(self) -> tuple[int, int] | None:
        """The `window_size` that shows each query just the keys that the mask shows it, if there is one."""
        batch = self.batch
        if self.padded is None:
            return _UNLIMITED, _UNLIMITED
        rows = self.padded.expand(batch.size, -1, batch.length, -1)[batch.sequence, :, batch.position]
        real = batch.real[batch.sequence, None]
        visible, biased = rows, False
        if rows.dtype != torch.bool:
            visible = rows > _HIDDEN
            if not visible.any(-1).all():
                raise CannotPackError("a token sees no key, so the model's attention averages its padding")
            biased = bool((visible & (rows != 0)).any())
        distance = self._distances()
        low, high = torch.aminmax(distance * visible)
        in_window = real & (distance >= low) & (distance <= high)
        left, right, differs = torch.stack([-low, high, (visible != in_window).any()]).tolist()
        if not (differs or biased):
            reach = batch.keys.longest - 1
            left, right = max(left, 0), max(right, 0)
            if left >= reach:
                left = _UNLIMITED
            return left, _UNLIMITED if right >= batch.queries.longest - 1 else right
        if (visible & ~real).any():
            raise CannotPackError("the mask that reaches attention lets tokens see padded places")
        return None

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float | None
    ) -> Tensor:
        """All are (rows, heads, dim). The mask must have a `window`."""
        assert self.window is not None
        queries, keys = self.batch.queries, self.batch.keys
        if (rows := self.batch.key_rows) is not None:
            key, value = key.index_select(0, rows), value.index_select(0, rows)
        is_causal = self.window == (_UNLIMITED, 0) and rows is None  # Its kernel is faster than a window's.
        return varlen_attention(
            *(query, key, value, queries.offsets, keys.offsets, queries.longest, keys.longest),
            dropout_p=dropout,
            scale=scale,
            enable_gqa=query.shape[1] != key.shape[1],
            is_causal=is_causal,
            window_size=(_UNLIMITED, _UNLIMITED) if is_causal else self.window,
        )

    def _distances(self) -> Tensor:
        """(rows, 1, length): how many real tokens a key comes after a query, with their ends aligned."""
        batch = self.batch
        narrow = torch.int16 if batch.length < 2**15 else torch.int32
        keys, queries = (
            (places.cumsum(1) - places.sum(1, keepdim=True)).to(narrow) for places in (batch.real, batch.kept)
        )
        return (keys[batch.sequence] - queries[batch.sequence, batch.position, None])[:, None]


class LoneTokens(PackedMask):
    """For the probe: each token attends to itself, so whatever reaches another went round attention."""

    window = (0, 0)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float | None
    ) -> Tensor:
        key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
        return value * (query * key).mean(-1, keepdim=True).tanh().to(value.dtype)
