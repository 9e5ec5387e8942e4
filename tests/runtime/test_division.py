from hypothesis import given
from hypothesis import strategies as st

from kernellab.runtime.division import reciprocal


@given(st.sampled_from([32, 64]), st.data())
def test_a_reciprocal_divides_exactly(bits, data):
    largest = 2 ** (bits - 1) - 1
    divisor = data.draw(st.integers(1, largest))
    magic, shift = reciprocal(divisor, bits)
    assert -largest - 1 <= magic <= largest
    last_multiple = largest // divisor * divisor
    for dividend in (0, last_multiple - 1, last_multiple, largest, data.draw(st.integers(0, largest))):
        assert ((dividend * (magic % 2**bits) >> bits) + dividend) % 2**bits >> shift == dividend // divisor
