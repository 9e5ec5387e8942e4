"""Compiling an answer as its launches on a card would, where Triton is installed."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

from kernellab.lab.checker.faults import Fault
from kernellab.lab.checker.slips import REFUSED, fault_of
from kernellab.lab.display.text import byte_size
from kernellab.lab.sweeps import sources
from kernellab.lab.tracer.functions import name_of
from kernellab.runtime.any_triton import triton
from kernellab.runtime.backends import has_triton
from kernellab.runtime.compat import MissingInternalError
from kernellab.runtime.gpu.launches import Launch

_H100 = "an H100", 90, 227 << 10


class Compiler:
    """Serves one check, for this machine's card or else an H100.

    The front end, which is quick and finds nearly every mistake, reads each specialisation of a kernel.
    Only its largest blocks go on to machine code.
    """

    def __init__(self) -> None:
        self.remarks: dict[str, None] = {}
        """What a pass should mention."""
        self._card, self._capability, self._shared_bytes = _H100
        if sources.triton_device() == "cuda":
            card: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
            self._card, self._capability = f"this {card.name}", 10 * card.major + card.minor
            self._shared_bytes = card.shared_memory_per_block_optin
        self._read: set[Any] = set()
        self._idle: list[Launch] = []
        self._largest: dict[Any, dict[str, Launch]] = {}

    def read(self, launches: Iterable[Launch]) -> Fault | None:
        """The first refusal. It explains whatever the interpreter made of that kernel."""
        for launch in launches if has_triton() else ():
            if launch.variant is not None:
                continue
            if not math.prod(launch.grid):
                self._idle.append(launch)  # An input with elements shows a mistake better, so these wait.
                continue
            if fault := self._refusal(launch, self._read_once):
                return fault
            choices = self._largest.setdefault(launch.kernel, {})
            choices[launch.config] = max(launch, choices.get(launch.config, launch), key=_block_elements)
        return None

    def after_passing(self) -> Fault | None:
        for launch in self._idle:
            if fault := self._refusal(launch, self._read_once):
                return fault._replace(message=f"A grid with no programs is compiled too. {fault.message}")
        for choices in self._largest.values():
            # An autotuner passes over a configuration that does not fit, so one that does is enough.
            faults = (self._refusal(one, self._fit) for one in sorted(choices.values(), key=_block_elements))
            if (fault := next(faults)) and all(faults):
                return fault
        return None

    def _refusal(self, launch: Launch, step: Callable[[Any], Fault | None]) -> Fault | None:
        from kernellab.runtime.gpu.specialising import Specialised

        if not isinstance(launch.kernel, triton.JITFunction):
            self.remarks["It was not compiled, as TRITON_INTERPRET is set."] = None
            return None
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                fault = step(Specialised(launch, self._capability))
        except MissingInternalError as error:
            self.remarks[f"It was not compiled. {error}."] = None
            return None
        except Exception as error:
            return _explained(launch, error)
        deprecations = (str(one.message) for one in caught if "deprecated" in str(one.message))
        self.remarks |= dict.fromkeys(f"Triton warns: {text.rstrip('.')}." for text in deprecations)
        return fault

    def _read_once(self, specialised: Any) -> None:
        if specialised.key not in self._read:
            specialised.read()
            self._read.add(specialised.key)

    def _fit(self, specialised: Any) -> Fault | None:
        from kernellab.runtime.gpu.specialising import lacks_allocator

        compiled = specialised.compile()
        name, needed = compiled.metadata.name, compiled.metadata.shared
        if needed > self._shared_bytes:
            return Fault(
                "does not launch",
                f"{name} needs {byte_size(needed)} of shared memory, and {self._card} gives a program "
                f"{byte_size(self._shared_bytes)}. Use smaller blocks, or a lower num_stages.",
            )
        if compiled.metadata.num_warps > 32:
            return Fault(
                "does not launch", f"{name} asks for over 32 warps, the most that a program can have."
            )
        if lacks_allocator(compiled):
            return Fault(
                "does not launch",
                f"{name} makes a tensor descriptor, for which {self._card} needs memory. First call "
                "triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device='cuda')).",
            )
        return None


def _block_elements(launch: Launch) -> tuple[int, int]:
    """A guess from the constants. Then, loads are staged in shared memory only from aligned arguments."""
    constants = {one.name for one in getattr(launch.kernel, "params", ()) if one.is_constexpr}
    values = [(name, value) for name, value in launch.values() if type(value) is int and value > 0]
    size = math.prod(value for name, value in values if name in constants or name == "num_stages")
    return size, sum(value == 1 or value % 16 == 0 for _, value in values)


def _explained(launch: Launch, error: BaseException) -> Fault:
    """The executor's words for a mistake are made for a beginner, and Triton's own follow them."""
    from kernellab.lab.checker.twins import error_in_executor

    line, cause = "", error
    while cause.__cause__ and isinstance(cause, triton.CompilationError):
        cause = cause.__cause__
    if isinstance(error, triton.CompilationError) and error.src and hasattr(error.node, "lineno"):
        line = error.src.split("\n")[error.node.lineno - 1].strip()
    said = getattr(cause, "error_message", None) or str(cause)
    listing = f"Triton, on {name_of(launch.kernel)}: {said.strip()[-600:]}"
    twin = error_in_executor(launch)
    if twin and (fault := fault_of(twin)).kind in ("does not compile", "error"):
        return fault._replace(message=f"{fault.message}\n{listing}")
    return Fault("does not compile", f"{REFUSED}.\n{listing}", line)
