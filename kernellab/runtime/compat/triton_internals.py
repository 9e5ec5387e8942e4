"""The private parts of Triton's interpreter and JIT. A launch on a GPU needs none of them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from kernellab.runtime.compat import private

_INTERPRETER = "triton.runtime.interpreter:"
_BUILDER = f"{_INTERPRETER}InterpreterBuilder."

NAMES = {
    "Running Triton kernels on the CPU": {
        "patch_language": f"{_INTERPRETER}_patch_lang",
        "undo_patches": f"{_INTERPRETER}_LangPatchScope.restore",
        "to_argument": f"{_INTERPRETER}_implicit_cvt",
        "numpy_dtype": f"{_INTERPRETER}_get_np_dtype",
        "Handle": f"{_INTERPRETER}TensorHandle",
        "builder": f"{_INTERPRETER}interpreter_builder",
        "semantic": f"{_INTERPRETER}interpreter_semantic",
        "set_grid": f"{_INTERPRETER}interpreter_builder.set_grid_dim",
        "set_program": f"{_INTERPRETER}interpreter_builder.set_grid_idx",
        "reduce_or_scan": f"{_INTERPRETER}ReduceScanOpInterface.apply",
        "binary": f"{_BUILDER}binary_op",
        "unary": f"{_BUILDER}unary_op",
        "ternary": f"{_BUILDER}ternary_op",
        "cast": f"{_BUILDER}cast_impl",
        "convert_float": f"{_BUILDER}create_fp_to_fp",
        "fma": f"{_BUILDER}create_fma",
        "dot": f"{_BUILDER}create_dot",
        "minimum": f"{_BUILDER}create_minnumf",
        "maximum": f"{_BUILDER}create_maxnumf",
        "atomic_update": f"{_BUILDER}create_atomic_rmw",
    },
    "Calling libdevice on the CPU": {"external": f"{_BUILDER}create_extern_elementwise"},
    "Watching a Triton kernel's accesses": {
        "load": f"{_BUILDER}create_masked_load",
        "store": f"{_BUILDER}create_masked_store",
        "atomic_swap": f"{_BUILDER}create_atomic_cas",
        "barrier": f"{_BUILDER}create_barrier",
        "read_memory": f"{_INTERPRETER}_interpreter.load",
    },
    "Catching Triton's launches": {
        "run_kernel": "triton.runtime.jit:JITFunction.run",
        "run_tuned": "triton.runtime.autotuner:Autotuner.run",
    },
    "Compiling a kernel for a chosen card": {
        "make_binder": "triton.runtime.jit:create_function_from_signature",
        "pack_arguments": "triton.runtime.jit:JITFunction._pack_args",
    },
}
"""By the feature that needs them, under the names by which we ask for them."""

OPTIONAL = {
    "scan_singly": f"{_INTERPRETER}ScanOps.generic_scan",
    "reduce_singly": f"{_INTERPRETER}ReduceOps.generic_reduce",
    "check_overflow": "triton.language.semantic:TritonSemantic.binary_op_sanitize_overflow_impl",
    "promote": "triton.language.semantic:TritonSemantic.computation_type_impl",
    "broadcast": "triton.language.semantic:TritonSemantic.broadcast_impl_value",
    "make_block_type": "triton.language.core:block_type.__init__",
    "make_tensor": "triton.language.core:tensor.__init__",
    "run_interpreted": f"{_INTERPRETER}InterpretedFunction.run",
    "atomic_load": f"{_BUILDER}create_atomic_load",
    "atomic_store": f"{_BUILDER}create_atomic_store",
    "atomic_poll": f"{_BUILDER}create_atomic_poll",
    "code_generator": "triton.compiler.code_generator",
    "make_ir": "triton.compiler:ASTSource.make_ir",
    "allocator": "triton.runtime._allocation:_allocator",
    "ir": "triton._C.libtriton:ir",
}
"""Those that only make things faster, or that only some versions have."""

_PLACES = {name: (path, feature) for feature, paths in NAMES.items() for name, path in paths.items()}


def internal(name: str) -> Any:
    """One of `NAMES`, or an error that says what to install. One of `OPTIONAL`, or None."""
    if name in OPTIONAL:
        return private(OPTIONAL[name]) or None
    found = private(*_PLACES[name])
    return found or found()


class Patches(ExitStack):
    """Changes to Triton that last as long as a `with` block."""

    def set(self, owner: Any, attribute: str, value: Any) -> None:
        if attribute in vars(owner):
            self.callback(setattr, owner, attribute, vars(owner)[attribute])
        else:
            self.callback(delattr, owner, attribute)
        setattr(owner, attribute, value)

    def wrap(self, name: str, wrapper: Callable[..., Any]) -> None:
        """Replace a function or a method. The wrapper gets the original before the other arguments."""
        if original := internal(name):
            path = OPTIONAL.get(name) or _PLACES[name][0]
            last = max(path.rfind("."), path.rfind(":"))
            owner, attribute = private(path[:last]), path[last + 1 :]
            self.set(owner, attribute, lambda *arguments, **named: wrapper(original, *arguments, **named))
