"""Triton and CPU tensor kernels that stand in for torch's."""

__version__ = "0.1.0"
