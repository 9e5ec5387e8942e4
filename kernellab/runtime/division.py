"""Dividing by a number that the plan knows. `gpu.division` is the kernels' half."""

import itertools
from collections.abc import Sequence


def reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """`magic` and `shift` such that n // divisor == (high half of n * magic, plus n) >> shift, if n fits.

    GPUs have no integer divider. `magic` is unsigned, and is given as the signed number with the same bits.
    """
    shift = (divisor - 1).bit_length()
    magic = (((1 << shift) - divisor) << bits) // divisor + 1
    return magic - (magic >> (bits - 1) << bits), shift


def steps_of(axis: Sequence[tuple[int, ...]], room: int, bits: int) -> tuple[int, ...]:
    """The first stride, then a reciprocal and a jump for each of `room` further dims.

    An offset is `index * stride`, plus a jump for each time that the index has passed the end of a dim.
    """
    fields = [axis[0][1]]
    period = 1
    for (size, stride), (_, next_stride) in itertools.pairwise(axis):
        period *= size
        jump = next_stride - size * stride
        fields += (*reciprocal(period, bits), (jump + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
    return (*fields, *[0] * (3 * (room + 1 - len(axis))))
