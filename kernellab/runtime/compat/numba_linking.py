"""Numba's compiler, made to link a helper into its callers as it was before it was optimised.

LLVM's code generator rewrites a function in place, in ways that are right only as a last step. One turns the
address `base + row * stride` into the *pointer* `row * stride`, moved by `base`. Numba links that rewritten
function into each caller and optimises it again. Where that unrolls a loop, row 0 becomes a null pointer, and
its loads and stores are deleted as undefined. Optimising each helper only within its kernels also saves time.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.compiler import Compiler

from kernellab.runtime.compat import private

_FEATURE = "The disk cache"
_JITCodeLibrary: Any = private("numba.core.codegen:JITCodeLibrary") or object
_STEPS = [
    private(f"numba.core.codegen:JITCodeLibrary.{step}", _FEATURE)
    for step in ("_optimize_final_module", "_finalize_final_module", "_get_module_for_linking")
]


def require_safe_linking() -> None:
    """Code that was linked in Numba's own way is right only in the process that compiled it."""
    for step in _STEPS:
        if not step:
            step()


def _make_internal(module: Any, linkage: Linkage) -> None:
    for function in module.functions:
        if function.linkage == linkage and not function.is_declaration:
            function.linkage = Linkage.internal


class _KernelLibrary(_JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        # Otherwise a kernel calls whichever copy of a helper the process met first, and so runs other code
        # when it was just compiled than when it comes from the disk cache.
        _make_internal(self._final_module, Linkage.linkonce_odr)
        super()._finalize_final_module()


class _HelperLibrary(_JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # It keeps a copy.
        # Only that copy ever runs, as a part of a kernel. The optimiser drops internal functions at once.
        for linkage in (Linkage.external, Linkage.linkonce_odr):
            _make_internal(self._final_module, linkage)
        super()._optimize_final_module()


class LinkingCompiler(Compiler):
    """The `pipeline_class` of every function that we compile."""

    def compile_extra(self, function: Any) -> Any:
        if all(_STEPS):
            flags = self.state.flags
            kind = _HelperLibrary if flags.no_cpython_wrapper and flags.no_cfunc_wrapper else _KernelLibrary
            self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
        return super().compile_extra(function)
