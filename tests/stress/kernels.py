"""A Triton kernel that compiles in no time."""

import triton
import triton.language as tl


@triton.jit
def write_one(target):
    tl.store(target, 1.0)
