"""Numba's compiler, made to link a helper into its callers as it was before machine code was made of it.

LLVM's code generator rewrites a function in place, in ways that are right only as a last step. One turns the
address `base + row * stride` into the *pointer* `row * stride`, moved by `base`. Numba links that rewritten
function into each caller and optimises it again. Where that unrolls a loop, row 0 becomes a null pointer, and
its loads and stores are deleted as undefined.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.compiler import Compiler

from kernellab.runtime.compat import private

_FEATURE = "The disk cache"
_JITCodeLibrary: Any = private("numba.core.codegen:JITCodeLibrary") or object
_STEPS = [
    private(f"numba.core.codegen:JITCodeLibrary.{step}", _FEATURE)
    for step in ("_finalize_final_module", "_get_module_for_linking")
]


def require_safe_linking() -> None:
    """Code that was linked in Numba's own way is right only in the process that compiled it."""
    for step in _STEPS:
        if not step:
            step()


class _Library(_JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # It keeps a copy.
        # Otherwise a kernel calls whichever copy of a helper the process met first, and so runs other code
        # when it was just compiled than when it comes from the disk cache.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._finalize_final_module()


class LinkingCompiler(Compiler):
    """The `pipeline_class` of every function that we compile."""

    def compile_extra(self, function: Any) -> Any:
        if all(_STEPS):
            self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
        return super().compile_extra(function)
