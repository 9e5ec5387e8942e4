"""What we change in Triton's interpreter."""

import pytest
import torch

triton = pytest.importorskip("triton", reason="needs Triton")
tl = triton.language

pytestmark = pytest.mark.triton


@triton.jit
def _compose(slope, offset, next_slope, next_offset):
    return slope * next_slope, offset * next_slope + next_offset


@triton.jit
def _larger(left, right):
    if right > left:
        left = right
    return left


@triton.jit
def _scans(source, composed, largest):
    at = tl.arange(0, 16)
    values = tl.load(source + at)
    tl.store(composed + at, tl.associative_scan((values * 0 + 2, values), 0, _compose)[1])
    tl.store(largest + at, tl.associative_scan(values, 0, _larger))


@triton.jit
def _narrow(source, target):
    at = tl.arange(0, 256)
    tl.store(target + at, tl.load(source + at).to(tl.bfloat16))


def run(kernel, **arguments):
    from kernellab.runtime.gpu.interpreter import interpret

    interpret(kernel, (1,), arguments)


def test_scans_keep_their_order_and_their_branches():
    source = torch.randperm(16, generator=torch.Generator().manual_seed(0))
    composed, largest = torch.empty_like(source), torch.empty_like(source)
    run(_scans, source=source, composed=composed, largest=largest)
    expected = [sum(int(source[at]) << (last - at) for at in range(last + 1)) for last in range(16)]
    assert composed.tolist() == expected
    assert torch.equal(largest, source.cummax(0).values)


def test_bfloat16_is_rounded_to_nearest():
    source = torch.randn(256, generator=torch.Generator().manual_seed(0))
    target = torch.empty(256, dtype=torch.bfloat16)
    run(_narrow, source=source, target=target)
    assert torch.equal(target, source.bfloat16())
