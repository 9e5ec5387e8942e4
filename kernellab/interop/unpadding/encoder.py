"""`nn.TransformerEncoder` on packed tokens. It has no attention interface, so its layer is spelt out."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from kernellab.interop.unpadding.attempts import current
from kernellab.interop.unpadding.hooks import has_global_hooks, hooked
from kernellab.interop.unpadding.masks import PackedMask
from kernellab.interop.unpadding.packed import Packed
from kernellab.interop.unpadding.packing import Batch, CannotPackError

_LAYERS_METHODS = ("forward", "_sa_block", "_ff_block")


def check_is_torchs_own(layer: nn.Module) -> None:
    """Raise unless `run_layer` does all that a call of this layer would."""
    stock = nn.TransformerEncoderLayer
    for name in _LAYERS_METHODS:
        if getattr(getattr(layer, name, None), "__func__", None) is not getattr(stock, name, None):
            raise CannotPackError(f"its {type(layer).__name__} has a {name} of its own")
    attention = layer.self_attn
    if getattr(attention.forward, "__func__", None) is not nn.MultiheadAttention.forward:  # type: ignore[union-attr]
        raise CannotPackError(f"its {type(attention).__name__} has a forward of its own")
    assert isinstance(attention, nn.MultiheadAttention)
    if attention.bias_k is not None or attention.add_zero_attn or attention.in_proj_weight is None:
        raise CannotPackError("its attention adds keys of its own")
    if hooked([layer, attention]) or has_global_hooks():
        raise CannotPackError("a layer or its attention has hooks, which expect padded tokens")


def real_tokens(encoder: nn.TransformerEncoder, src: Tensor, padding: Tensor) -> Tensor | None:
    """None if the mask does not fit the input, or holds other numbers than 0 and -inf."""
    if src.is_nested or src.dim() != 3 or padding.shape != _batch_first(encoder, src).shape[:2]:
        return None
    if padding.dtype == torch.bool:
        return ~padding
    real = padding == 0
    return real if padding.is_floating_point() and (real | padding.isneginf()).all() else None


def run_encoder(encoder: nn.TransformerEncoder, src: Tensor, mask: Tensor | None, batch: Batch) -> Tensor:
    for layer in encoder.layers:
        check_is_torchs_own(layer)
    packed_mask = PackedMask(batch, None if mask is None else _with_padding(mask, batch))
    if packed_mask.window is None:
        raise CannotPackError("its mask is neither causal nor a sliding window over the real tokens")
    tokens = batch.gather(_batch_first(encoder, src))[None]
    attempt = current.attempt
    assert attempt is not None
    attempt.in_layer = True
    try:
        for layer in encoder.layers:
            tokens = run_layer(layer, tokens, packed_mask)
    finally:
        attempt.in_layer = False
    result = _batch_first(encoder, Packed.of(tokens.squeeze(0), batch.packing))
    return result if encoder.norm is None else encoder.norm(result)


def run_layer(layer: nn.TransformerEncoderLayer, x: Tensor, mask: PackedMask) -> Tensor:
    """`x` is (1, rows, width)."""
    attention = layer.self_attn

    def attend(x: Tensor) -> Tensor:
        projected = linear(x.squeeze(0), attention.in_proj_weight, attention.in_proj_bias)
        query, key, value = projected.unflatten(1, (3, attention.num_heads, -1)).unbind(1)
        attended = mask.attend(query, key, value, attention.dropout if attention.training else 0.0, None)
        return layer.dropout1(
            linear(attended.flatten(1), attention.out_proj.weight, attention.out_proj.bias)[None]
        )

    def feed_forward(x: Tensor) -> Tensor:
        return layer.dropout2(layer.linear2(layer.dropout(layer.activation(layer.linear1(x)))))

    if layer.norm_first:
        x = x + attend(layer.norm1(x))
        return x + feed_forward(layer.norm2(x))
    x = layer.norm1(x + attend(x))
    return layer.norm2(x + feed_forward(x))


def _batch_first(encoder: nn.TransformerEncoder, x: Tensor) -> Tensor:
    return x if encoder.layers[0].self_attn.batch_first else x.transpose(0, 1)


def _with_padding(mask: Tensor, batch: Batch) -> Tensor:
    """In torch's layers, True hides a key."""
    if mask.shape != (batch.length, batch.length):
        raise CannotPackError("its mask is not one square for all sequences and heads")
    real = batch.real[:, None, None, :]
    return ~mask & real if mask.dtype == torch.bool else torch.where(real, mask, -torch.inf)
