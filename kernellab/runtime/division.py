"""Dividing by a number that the plan knows. `gpu.division` is the kernels' half."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple


def reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """`magic` and `shift` such that n // divisor == (high half of n * magic, plus n) >> shift, if n fits.

    GPUs have no integer divider. `magic` is unsigned, and is given as the signed number with the same bits.
    """
    shift = (divisor - 1).bit_length()
    magic = (((1 << shift) - divisor) << bits) // divisor + 1
    return magic - (magic >> (bits - 1) << bits), shift


class Jump(NamedTuple):
    """What an offset gains each time that the index passes the end of a dim, and that period's reciprocal."""

    magic: Any
    shift: Any
    gain: Any


class Steps(NamedTuple):
    """How a flat index becomes an offset: `index * stride`, plus all the jumps."""

    stride: Any
    jumps: tuple[Jump, ...]


def steps_of(axis: Sequence[tuple[int, ...]], room: int, bits: int) -> Steps:
    """For sizes and strides, the fastest first. There are `room` jumps, of which the spare ones gain 0."""
    jumps = []
    period = 1
    for (size, stride), (_, next_stride) in itertools.pairwise(axis):
        period *= size
        gain = next_stride - size * stride
        jumps.append(Jump(*reciprocal(period, bits), (gain + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)))
    return Steps(axis[0][1], (*jumps, *[Jump(0, 0, 0)] * (room - len(jumps))))
