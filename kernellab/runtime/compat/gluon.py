"""Gluon, Triton's lower-level language. It is experimental, and its names move between versions."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from kernellab.runtime.compat import private

load_async = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
store_async = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
Source = private("triton.experimental.gluon._runtime:GluonASTSource")

__all__ = ["Source", "gl", "gluon", "hopper", "load_async", "mbarrier", "store_async", "tma"]
