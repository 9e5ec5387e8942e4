"""The float16 conversions for processors that have no instructions for them."""

import numba
import numpy as np

from kernellab.runtime.cpu import halves

EVERY_HALF = np.arange(2**16, dtype=np.uint16)


def test_widening_by_bits():
    widened = numba.vectorize("f4(u2)")(halves.from_float16_by_bits)(EVERY_HALF)
    np.testing.assert_array_equal(widened, EVERY_HALF.view(np.float16).astype(np.float32))


def test_rounding_by_bits():
    # Every pattern of the bits that decide the rounding, with the rest all clear or all set.
    high = np.arange(2**20, dtype=np.uint32) << 12
    numbers = np.concatenate([high, high | 1, high | 0xFFF]).view(np.float32)
    with np.errstate(all="ignore"):
        rounded = numba.vectorize("u2(f4)")(halves.to_float16_by_bits)(numbers)
        np.testing.assert_array_equal(rounded.view(np.float16), numbers.astype(np.float16))
