"""The `triton` and `tl` that notebooks and exercises import."""

from kernellab.runtime.any_triton import tl, triton

__all__ = ["tl", "triton"]
