"""Checking offsets and lengths that are in host memory. Those on a GPU are clamped by the kernels instead."""

import operator

import numpy as np

from kernellab.ops.attention.problem import NAMES, VARLEN, Options, Problem, Tensors, bounds_of, tensor_name
from kernellab.ops.attention.storage import Integers

_FEW_SEQUENCES = 128


def check_lengths(tensors: Tensors, options: Options, problem: Problem) -> bool:
    """Raise unless the sequences lie apart inside their tensors. Gives whether they cover every token."""
    if _plainly_cover(tensors, options, problem):
        return True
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
            f"{options.operation}(): key and value must have as many tokens in each sequence, "
            f"but sequence {at} has {keys[at]} and {values[at]}"
        )
    for side, lengths, longest in ((0, queries, options.longest_query), (1, keys, options.longest_key)):
        if longest is not None and lengths.max(initial=0) > longest:
            name = (
                f"max_seqlen_{'qk'[side]}" if options.operation == VARLEN else f"{NAMES[side]}'s max_seqlen"
            )
            raise RuntimeError(
                f"{options.operation}(): {name} must be at least the longest length, {lengths.max()}, "
                f"but got {longest}"
            )
    return all(lengths.sum() == key[-1] for key, lengths in found.items())


def _plainly_cover(tensors: Tensors, options: Options, problem: Problem) -> bool:
    """The usual case, for so few sequences that NumPy's calls would take longer than plain Python."""
    if (problem.sequences or 0) > _FEW_SEQUENCES or options.bounds[2:4] != options.bounds[4:6]:
        return False
    for side, longest in enumerate((options.longest_query, options.longest_key)):
        offsets, given = bounds_of(tensors, options, side)
        edges = offsets.tolist()
        lengths = list(map(operator.sub, edges[1:], edges))
        if given is not None or not lengths or (edges[0], edges[-1]) != (0, problem.tokens[side]):
            return False
        if min(lengths) < 0 or (longest is not None and max(lengths) > longest):
            return False
    return problem.tokens[1] == problem.tokens[2]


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
            f"{options.operation}(): {tensor_name(options, options.bounds[2 * side])} must give sequences "
            f"that do not overlap, within the {tokens} tokens of {NAMES[side]}, but got {came}"
        )
    return lengths
