"""An exception as a verdict: the learner's own line, and for a usual slip its cure."""

import re
import sys
import traceback
from types import FrameType

from kernellab.lab.checker.faults import Fault
from kernellab.lab.tracer.stops import Stop
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.gpu.launches import BlockAsCondition

REFUSED = "Python takes this kernel, but the compiler does not"

_LIBRARIES = {"torch", "triton", "numpy", *sys.stdlib_module_names} - {"__main__"}
_OURS = ("kernellab.runtime.", "kernellab.bench.", "kernellab.lab.tracer.", "kernellab.lab.checker.")
_UNMARKED = "Put @triton.jit on the line above the kernel's def, and launch it as kernel[grid](...)."
_CURES = {
    r"'function' object is not subscriptable": f"A plain function cannot be launched. {_UNMARKED}",
    r"forget to add @triton.jit|works only inside a kernel": f"tl works only inside a kernel. {_UNMARKED}",
    r"outside of the scope of a kernel|launched with a grid": (
        "A kernel is not called, but launched with a grid: write kernel[(programs,)](...)."
    ),
    r"name '(math|torch|np|triton|tl)' is not defined": (
        "Run the notebook's first cells, or import it in this one. tl and triton come from kernellab.lab."
    ),
    r"'float' object cannot be interpreted as an integer|indices must be integers.* not float": (
        "An index or a count must be an integer, and / always gives a float: divide with //."
    ),
    r"'(builtin_function_or_)?method' object is not (subscriptable|iterable)": (
        "That is a method, and needs round brackets, as in x.stride() or x.stride(0)."
    ),
    r"Torch not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs": (
        "The check runs on the CPU. Make new tensors on an argument's device, with device=x.device."
    ),
}


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, Stop):
        return Fault(error.kind, error.message, error.line)
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [pair for pair in frames if _is_learners(pair[0])]
    line = (traceback.StackSummary.extract(own)[-1].line or "") if own else ""
    text = str(error).strip()[-600:]
    if isinstance(error, CompilationError | BlockAsCondition):
        return Fault("does not compile", f"{REFUSED}: {text}{'' if text.endswith(('.', '?')) else '.'}", line)
    if isinstance(error, NotImplementedError) and not raised_by_learner(error):
        return Fault("not checked", text, line)
    if re.search(r"16-byte aligned|multiples of 16 bytes|last dim must be contiguous", text, re.IGNORECASE):
        rule = "its address and its strides must be multiples of 16 bytes, but for a last stride of 1"
        return Fault("misaligned", f"A GPU's tensor descriptor cannot take this: {rule}.", line)
    said = f"{type(error).__name__}: {text}"
    cure = next((cure for pattern, cure in _CURES.items() if re.search(pattern, text)), None)
    return Fault("error", f"{cure}\n{said}" if cure else said, line)


def raised_by_learner(error: BaseException) -> bool:
    """Whether it comes from a `raise` or an `assert` in the learner's own code."""
    *_, last = traceback.walk_tb(error.__traceback__)
    line = traceback.StackSummary.extract([last])[0].line or ""
    return _is_learners(last[0]) and (
        isinstance(error, AssertionError) or bool(re.search(r"\braise\b", line))
    )


def _is_learners(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] not in _LIBRARIES and not module.startswith(_OURS)
