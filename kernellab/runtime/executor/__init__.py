"""Runs Triton kernels in NumPy where Triton is not installed: one program at a time, a block to an array.

It follows the compiler's rules, not Python's: 32-bit integers wrap, `//` truncates, and an integer argument
of 1 is a constant. Read `tensors` first, then `memory`, `rewriting` and `kernels`. `language` is `tl`.
"""
