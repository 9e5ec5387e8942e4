"""`varlen_attention(window_size=)`."""

import math

import pytest
import torch

import kernellab as kl
from tests.ops.attention.cases import check, offsets_of, packed, varlen

WINDOWS = [(0, 0), (-1, 0), (3, -1), (5, 2), (70, 0), (100, 33), (2**40, 1)]
real_devices = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def test_a_window_is_aligned_bottom_right(device):
    """Equal scores, and the identity for values, show which keys each query sees."""
    query, key = (torch.zeros(tokens, 1, 4, device=device) for tokens in (2, 4))
    bounds = offsets_of([2], device), offsets_of([4], device), 2, 4

    def seen(**options):
        return (
            varlen(query, key, torch.eye(4, device=device)[:, None], *bounds, **options)[:, 0] > 0
        ).tolist()

    assert seen(window_size=(-1, 0)) == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert seen(window_size=(1, 0)) == [[0, 1, 1, 0], [0, 0, 1, 1]]
    assert seen(is_causal=True) == [[1, 0, 0, 0], [1, 1, 0, 0]]


@real_devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_both_passes(place, window, dtype):
    lengths, key_lengths = [300, 1, 0, 17, 130, 64], [300, 200, 5, 3, 257, 0]
    check(varlen, *packed(place, lengths, dtype=dtype), window_size=window)
    grouped = packed(place, lengths, key_lengths, heads=4, shared=2, dtype=dtype)
    check(varlen, *grouped, window_size=window, enable_gqa=True)
    check(varlen, *grouped, window_size=window, enable_gqa=True, is_causal=True)


@pytest.mark.parametrize(("window", "dtype"), [((40, 3), torch.float16), ((2, -1), torch.float64)], ids=str)
def test_on_every_back_end_and_unfused(device, window, dtype):
    check(varlen, *packed(device, [140, 9], [150, 4], dtype=dtype), window_size=window)


def test_tiles_outside_the_window_are_never_read(device):
    """A tile that was only masked would pass its NaN on, as zero times NaN."""
    query, key, value, *bounds = packed(device, [2], [600], dtype=torch.float16)
    key[:256], value[:256] = math.nan, math.nan
    output = varlen(query.requires_grad_(), key, value, *bounds, window_size=(20, 0))
    assert output.isfinite().all() and torch.autograd.grad(output.sum(), query)[0].isfinite().all()
    with kl.backend("triton"):
        assert "outside the window" in repr(
            kl.explain(varlen, query, key, value, *bounds, window_size=(20, 0))
        )


@pytest.mark.parametrize(
    ("window", "error"),
    [((-2, 0), ValueError), (3, TypeError), ((1, 2, 3), TypeError), ((0.5, 0), TypeError)],
)
def test_a_bad_window(window, error):
    with pytest.raises(error, match="window_size"):
        varlen(*packed("cpu", [3]), window_size=window)
