"""Checking offsets and lengths that are in host memory. Those on a GPU are clamped by the kernels instead."""

import operator

import numpy as np
import torch

from kernellab.ops.attention.problem import NAMES, VARLEN, Options, Tensors, bounds_of, describe, tensor_name
from kernellab.ops.attention.storage import Integers

_FEW_SEQUENCES = 128


def check_lengths(tensors: Tensors, options: Options) -> bool:
    """Raise unless the sequences lie apart inside their tensors. Gives whether they cover every token."""
    if _plainly_cover(tensors, options):
        return True
    problem = describe(tensors, options)
    found: dict[tuple[int, ...], Integers] = {}
    sides = []
    for side, tokens in enumerate(problem.tokens):
        key = (*options.bounds[2 * side : 2 * side + 2], tokens)
        if key not in found:
            found[key] = _lengths(tensors, options, side, tokens)
        sides.append(found[key])
    queries, keys, values = sides
    if keys is not values and (keys != values).any():
        at = int((keys != values).argmax())
        raise RuntimeError(
            f"{options.name}(): key and value must have as many tokens in each sequence, "
            f"but sequence {at} has {keys[at]} and {values[at]}"
        )
    for side, lengths, longest in ((0, queries, options.longest_query), (1, keys, options.longest_key)):
        if longest is not None and lengths.max(initial=0) > longest:
            name = f"max_seqlen_{'qk'[side]}" if options.name == VARLEN else f"{NAMES[side]}'s max_seqlen"
            raise RuntimeError(
                f"{options.name}(): {name} must be at least the longest length, {lengths.max()}, "
                f"but got {longest}"
            )
    return all(lengths.sum() == key[-1] for key, lengths in found.items())


def _plainly_cover(tensors: Tensors, options: Options) -> bool:
    """The usual case, for so few sequences that NumPy's calls would take longer than plain Python."""
    shapes, at = (tensors[0].shape, tensors[1].shape, tensors[2].shape), 0 if options.name == VARLEN else -2
    if min(map(len, shapes)) < 2 or options.bounds[2:4] != options.bounds[4:6]:
        return False
    read = None
    for side, longest in enumerate((options.longest_query, options.longest_key)):
        offsets, given = bounds_of(tensors, options, side)
        if given is not None:
            return False
        if offsets is not read:
            is_vector = offsets.is_cpu and offsets.dim() == 1 and offsets.dtype in (torch.int32, torch.int64)
            if not (is_vector and 1 < offsets.numel() <= _FEW_SEQUENCES):
                return False
            read, edges = offsets, offsets.tolist()
            lengths = list(map(operator.sub, edges[1:], edges))
        if edges[0] != 0 or edges[-1] != shapes[side][at] or min(lengths) < 0:
            return False
        if longest is not None and max(lengths) > longest:
            return False
    return shapes[1][at] == shapes[2][at]


def _lengths(tensors: Tensors, options: Options, side: int, tokens: int) -> Integers:
    offsets, given = bounds_of(tensors, options, side)
    edges = offsets.numpy().astype(np.int64, copy=False)
    if given is None:
        lengths = edges[1:] - edges[:-1]
    else:
        lengths = given.numpy().astype(np.int64, copy=False)
        filled = lengths != 0
        order = edges[:-1][filled].argsort()
        starts = edges[:-1][filled][order]
        edges = np.column_stack((starts, starts + lengths[filled][order])).ravel()
    if len(edges) and (edges[0] < 0 or edges[-1] > tokens or (edges[1:] < edges[:-1]).any()):
        came = np.array2string(offsets.numpy(), threshold=12, separator=", ")
        if given is not None:
            came += f" with lengths {np.array2string(lengths, threshold=12, separator=', ')}"
        raise RuntimeError(
            f"{options.name}(): {tensor_name(options, options.bounds[2 * side])} must give sequences "
            f"that do not overlap, within the {tokens} tokens of {NAMES[side]}, but got {came}"
        )
    return lengths
