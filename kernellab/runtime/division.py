"""Dividing by a number that the plan knows. `gpu.division` is the kernels' half."""


def reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """`magic` and `shift` such that n // divisor == (high half of n * magic, plus n) >> shift, if n fits.

    GPUs have no integer divider. `magic` is unsigned, and is given as the signed number with the same bits.
    """
    shift = (divisor - 1).bit_length()
    magic = (((1 << shift) - divisor) << bits) // divisor + 1
    return magic - (magic >> (bits - 1) << bits), shift
