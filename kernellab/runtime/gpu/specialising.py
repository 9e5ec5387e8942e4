"""Compiling a caught launch for any card, as Triton would for its very arguments. It needs no GPU.

Triton specialises a kernel: an integer argument of 1 becomes a constant, and an integer or an address that 16
divides is marked so. One kernel is thus many programs, and some of them may not compile.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from kernellab.runtime.any_triton import triton_lock
from kernellab.runtime.compat.triton_internals import internal
from kernellab.runtime.gpu.launches import Launch
from kernellab.runtime.gpu.variant import compile_for


class Specialised:
    """A plain `kernel[grid](...)`, for a compute capability such as 90."""

    def __init__(self, launch: Launch, capability: int) -> None:
        kernel = launch.kernel
        if not isinstance(kernel, triton.JITFunction):
            raise RuntimeError("TRITON_INTERPRET=1 keeps Triton from compiling for a GPU. Unset it.")
        self._backend = make_backend(GPUTarget("cuda", capability, 32))
        keywords = {"enable_fp_fusion": True, **launch.arguments}
        binder = internal("make_binder")(kernel.signature, kernel.params, self._backend)
        packed = internal("pack_arguments")(kernel, self._backend, keywords, *binder(**keywords))
        self._options, signature, constants, attributes = packed
        self._source = ASTSource(kernel, signature, constants, attributes)
        self.key = kernel, repr(signature), repr(constants)
        """The same for all launches that look alike to the compiler's front end."""

    def read(self) -> None:
        """Run the front end alone, which is quick, and finds nearly all that the compiler refuses."""
        make_ir, ir, backend = internal("make_ir"), internal("ir"), self._backend
        if not make_ir or not ir:
            self.compile()
            return
        with triton_lock:
            context = ir.context()
            ir.load_dialects(context)
            backend.load_dialects(context)
            functions = backend.get_codegen_implementation(self._options)
            make_ir(self._source, backend.target, self._options, functions, backend.get_module_map(), context)

    def compile(self) -> Any:
        with triton_lock:
            return triton.compile(self._source, target=self._backend.target, options=self._options.__dict__)


def compile_launch(launch: Launch, capability: int) -> Any:
    if launch.variant is not None:
        return compile_for(launch.variant, capability)
    return Specialised(launch, capability).compile()


def lacks_allocator(compiled: Any) -> bool:
    """Whether its launch would raise for want of `triton.set_allocator`."""
    allocator = compiled.metadata.global_scratch_size and internal("allocator")
    return bool(allocator) and type(allocator.get()).__name__ == "NullAllocator"


def disassembly(compiled: Any) -> str:
    """What NVIDIA's `cuobjdump`, which comes with Triton, says of the resources and the machine code."""
    tool = Path(triton.knobs.nvidia.cuobjdump.path)
    with TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        command = [str(tool), "--dump-resource-usage", "--dump-sass", str(cubin)]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout
