"""The path for what the fused kernels do not take: products and a softmax, which autograd follows.

It stores every score, and pads a ragged batch to its longest sequence.
"""

from contextlib import nullcontext

import torch

from kernellab.ops.attention.lengths import check_lengths
from kernellab.ops.attention.problem import NO_WINDOW, VARLEN, Options, Problem, Tensors, bounds_of, mask_of
from kernellab.runtime.compat.torch_state import is_plain_call


def attend_unfused(tensors: Tensors, options: Options, problem: Problem) -> torch.Tensor:
    if options.bounds and problem.device.type == "cpu" and is_plain_call():
        check_lengths(tensors, options)
    wide = torch.promote_types(problem.dtype, torch.float32)
    inputs = [tensor.to(wide) for tensor in tensors[:3]]
    if options.name == VARLEN:
        inputs = [tensor.transpose(0, 1) for tensor in inputs]
    device = problem.device.type
    with nullcontext() if device == "meta" else torch.autocast(device, enabled=False):
        if options.bounds:
            output = _ragged(inputs, tensors, options, problem)
        else:
            output = _dense(inputs, mask_of(tensors, options), options, problem)
    if options.name == VARLEN:
        output = output.transpose(0, 1)
    if output.shape == tensors[0].shape and not problem.in_transform:
        return torch.empty_like(tensors[0]).copy_(output)
    return output.to(problem.dtype)


def _dense(
    inputs: list[torch.Tensor], mask: torch.Tensor | None, options: Options, problem: Problem
) -> torch.Tensor:
    query, key, value = inputs
    if problem.key_heads != 1 and problem.key_heads != problem.heads:
        key = key.repeat_interleave(problem.heads // problem.key_heads, -3)
    if problem.value_heads != 1 and problem.value_heads != problem.heads:
        value = value.repeat_interleave(problem.heads // problem.value_heads, -3)
    scores = query @ key.mT * problem.scale
    if mask is not None:
        scores = torch.where(mask, scores, -torch.inf) if mask.dtype == torch.bool else scores + mask
    if options.is_causal:
        rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows[:, None], -torch.inf)
    blind = (scores == -torch.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    if options.dropout_p:
        weights = torch.dropout(weights, options.dropout_p, True)
    return weights @ value


def _ragged(inputs: list[torch.Tensor], tensors: Tensors, options: Options, problem: Problem) -> torch.Tensor:
    rank = max(3, *(tensor.dim() for tensor in inputs))
    places = [_places(tensors, options, side, tokens) for side, tokens in enumerate(problem.tokens)]
    padded = []
    for tensor, place in zip(inputs, places, strict=True):
        tokens = torch.nn.functional.pad(tensor, (0, 0, 0, 1))[(None,) * (rank - tensor.dim())]
        padded.append(tokens[..., place, :].movedim(-3, 0))
    # Padding is hidden both ways, so that it cannot carry a NaN from one token to another's gradient.
    present = [place != tokens for place, tokens in zip(places, problem.tokens, strict=True)]
    visible = present[0][:, :, None] & present[1][:, None, :]
    if options.window != NO_WINDOW:
        visible = visible & _in_window(present[0], present[1], *options.window)
    visible = visible[(slice(None), *(None,) * (rank - 2))]
    output = _dense(padded, visible, options, problem).movedim(0, -3).flatten(-3, -2)
    packed = output.new_zeros((*output.shape[:-2], problem.tokens[0] + 1, problem.value_dim))
    packed = packed.index_add(-2, places[0].flatten(), output)[..., :-1, :]
    return packed if len(problem.result_shape) == rank else packed[0]


def _in_window(queries: torch.Tensor, keys: torch.Tensor, left: int, right: int) -> torch.Tensor:
    """Of which places hold a token. Counting from each sequence's end aligns the window bottom right."""
    rows, columns = (present.cumsum(1) - present.sum(1, keepdim=True) for present in (queries, keys))
    ahead = columns[:, None, :] - rows[:, :, None]
    return ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))


def _places(tensors: Tensors, options: Options, side: int, tokens: int) -> torch.Tensor:
    """The token at each place of the padded batch. Padding, and any bad place, is one past the last token."""
    offsets, lengths = bounds_of(tensors, options, side)
    longest = options.longest_key if side else options.longest_query
    if longest is None and is_plain_call() and not offsets.is_meta and len(offsets) > 1:
        known, given = bounds_of(tensors, options, min(side, 1))
        longest = max(int((known.diff() if given is None else given).max()), 0)
    most = tensors[min(side, 1)].shape[0 if options.name == VARLEN else -2]
    steps = torch.arange(most if longest is None else min(longest, most), device=offsets.device)
    places = offsets[:-1, None] + steps
    inside = steps < (offsets.diff() if lengths is None else lengths)[:, None]
    return torch.where(inside & (places >= 0) & (places < tokens), places, tokens)
