"""Reconstructions of PyTorch pull requests: a module for each, with a runnable `before` and `after`.

They are written to be read. The tuned kernels are in `kernellab.ops`.
"""

from kernellab.studies.tracing import trace

__all__ = ["trace"]
