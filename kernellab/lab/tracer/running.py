"""Running a call under the tracer."""

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from kernellab.bench.poison import PoisonedAllocations
from kernellab.lab.tracer import stops
from kernellab.lab.tracer.functions import name_of, plain_function, referred_to
from kernellab.lab.tracer.memory import Memory
from kernellab.lab.tracer.pointers import Pointer
from kernellab.lab.tracer.schedule import IN_ORDER, Schedule, StuckError, Turns
from kernellab.lab.tracer.stops import Stop, bounded_loops, bounded_python, line_of
from kernellab.lab.tracer.tensors import by_name, map_tensors, named_tensors
from kernellab.lab.tracer.trace import Access, Program, Trace
from kernellab.runtime.backends import backend

if TYPE_CHECKING:
    from kernellab.runtime.gpu.watching import Launch

_MOST_PROGRAMS = 1024
_MOST_LANES = 2**22
_GRID_LIMITS = (2**31 - 1, 65_535, 65_535)
_MACHINERY = ("triton.", "kernellab.runtime.gpu.", "kernellab.lab.tracer.")


@contextmanager
def caught_launches(receive: Callable[["Launch"], None]) -> Iterator[None]:
    """The package's operations take their GPU paths, and every launch goes to `receive`."""
    from kernellab.runtime.gpu.watching import catching

    with backend("triton"), catching(receive):
        yield


def _check_grid(launch: "Launch") -> None:
    for axis, (programs, limit) in enumerate(zip(launch.grid, _GRID_LIMITS, strict=True)):
        if not 0 <= programs <= limit:
            message = f"A GPU refuses the grid {launch.grid}: axis {axis} takes 0 to {limit:,} programs."
            raise Stop("bad grid", message)


class Tracer:
    """Serves one call. Afterwards `trace` holds what happened, also if the call raised."""

    def __init__(self, schedule: Schedule = IN_ORDER, poisons: bool = False) -> None:
        self.poisons = poisons
        self.memory = Memory()
        self.trace = Trace(self.memory.regions)
        self.launches: list[Launch] = []
        self._schedule = schedule
        self._turns: Turns | None = None
        self._program = self._lanes = 0

    def call(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        names: Mapping[str, Any] | None = None,
    ) -> Any:
        """Call a function that launches Triton kernels. Raises `Stop`, or whatever the function raises.

        `names` holds the arguments under other names than the function gives them.
        """
        for name, tensor in named_tensors(names or by_name(function, arguments, keywords)):
            self.memory.add(tensor, name)
        code = plain_function(function)
        for name, tensor in named_tensors(referred_to(code) if code else {}):
            self.memory.add_result(tensor, name)
        allocations = PoisonedAllocations() if self.poisons else nullcontext()
        with caught_launches(self._launch), allocations, self.memory, bounded_python(function):
            result = function(*arguments, **keywords)
        for name, tensor in named_tensors(result, "result"):
            self.memory.add_result(tensor, name)
        return result

    def call_with_pointers(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], programs: int | None
    ) -> None:
        """Run a kernel in plain Python. With `programs`, once for each, whose number is passed first."""
        for name, tensor in named_tensors(arguments):
            self.memory.add(tensor, name)
        pointers = map_tensors(lambda tensor: Pointer(tensor, self.note), list(arguments.values()))
        places = [()] if programs is None else [(number,) for number in range(programs)]
        self.trace.programs += [Program(0, name_of(function), place) for place in places]
        numbers = range(len(places))
        for number in reversed(numbers) if self._schedule.backwards else numbers:
            self._program = number
            with bounded_python(function):
                function(*places[number], *pointers)

    def _launch(self, launch: "Launch") -> None:
        from kernellab.runtime.gpu.watching import select_program, watched

        _check_grid(launch)
        programs, first = self.trace.programs, len(self.trace.programs)
        if max(first + math.prod(launch.grid), len(self.launches)) > _MOST_PROGRAMS:
            message = f"The call starts over {_MOST_PROGRAMS:,} programs; its last grid is {launch.grid}."
            raise Stop("too large", f"{message} Use a smaller input or larger blocks.")
        self._meet_arguments(launch)
        axes = max([1] + [axis + 1 for axis, length in enumerate(launch.grid) if length > 1])
        places = [place[::-1] for place in itertools.product(*map(range, launch.grid[::-1]))]
        programs += [Program(len(self.launches), name_of(launch.kernel), place[:axes]) for place in places]
        self.launches.append(launch)

        with watched(launch, self) as run_program:

            def body() -> None:
                with bounded_loops(launch.kernel.fn.__globals__, stops.MOST_TURNS_IN_A_PROGRAM, turns.poll):
                    run_program()

            numbers = range(first, len(programs))
            turns = Turns(numbers, self._schedule, body, lambda at: select_program(places[at - first]))
            self._turns = turns
            try:
                turns.run()
            except StuckError as stuck:
                raise self._endless_wait(stuck) from None

    def _meet_arguments(self, launch: "Launch") -> None:
        self.memory.refresh()
        for name, value in launch.values():
            if isinstance(value, torch.Tensor):
                if value.device.type != "cpu":
                    raise ValueError(
                        f"the kernel's argument {name} is on {value.device}, but the interpreter runs on "
                        "copies on the CPU; pass tensors as arguments, and make new ones on their device"
                    )
                value = value.data_ptr()
            if isinstance(value, int) and 0 < value < 2**63:
                self.memory.suggest_name(value, name)

    def _endless_wait(self, stuck: StuckError) -> Stop:
        names = [str(self.trace.programs[running.program]) for running in stuck.waiting]
        who = f"{names[0]} waits" if len(names) == 1 else f"{' and '.join(names[:2])} wait"
        message = f"{who.capitalize()} for a value that no running program will write."
        if stuck.unstarted:
            message += f" Those that wait fill every place, so {stuck.unstarted} more can never start."
        return Stop("endless wait", message, stuck.waiting[0].line)

    def note(self, kind: str, line: str, addresses: Any, mask: Any, width: int) -> Any:
        """Record an access of flat lanes, and give those that stay inside a storage."""
        self._lanes += max(len(addresses), 32)
        if self._lanes > _MOST_LANES:
            message = f"The call accesses memory with over {_MOST_LANES:,} lanes."
            raise Stop("too large", f"{message} Use a smaller input, or look for an endless loop.", line)
        allowed, parts = self.memory.split(addresses, mask, width)
        program = self._turns.current.program if self._turns else self._program
        self.trace.accesses += [
            Access(program, kind, line, number, width, *lanes) for number, *lanes in parts
        ]
        return allowed

    def admit(self, kind: str, addresses: Any, mask: Any, width: int) -> Any:
        flat, line = addresses.ravel().astype(np.int64), _kernel_line()
        allowed = self.note(kind, line, flat, mask.ravel(), width)
        if (flat[allowed] % width).any():
            message = f"A {kind} of {width} bytes is at an address that is no multiple of {width}."
            raise Stop("misaligned", f"{message} On a GPU that ends the process's use of CUDA.", line)
        if self._turns:
            self._turns.before_access((line, flat.tobytes(), mask.tobytes()), line)
        return allowed.reshape(addresses.shape)

    def done(self, changed: bool) -> None:
        if self._turns:
            self._turns.after_access(changed)

    def hint(self, value: int, multiple: int) -> None:
        if self.poisons and value % multiple:
            message = f"tl.multiple_of promises a multiple of {multiple}, and this is none."
            raise Stop("misaligned", f"{message} On a GPU, the wide accesses would fail.", _kernel_line())


def _kernel_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        frame = frame.f_back
    return line_of(frame)
