"""Numba's compiler, made to link a helper into its callers as it was before machine code was made of it.

LLVM's code generator rewrites a function in place, in ways that are right only as a last step. One turns the
address `base + row * stride` into the *pointer* `row * stride`, moved by `base`. Numba links that rewritten
function into each caller and optimises it again. Where that unrolls a loop, row 0 becomes a null pointer, and
its loads and stores are deleted as undefined.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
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
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
