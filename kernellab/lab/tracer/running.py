"""Running a call under the tracer."""

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from kernellab.bench.poison import PoisonedAllocations
from kernellab.lab.tracer import stops
from kernellab.lab.tracer.conditions import Conditions
from kernellab.lab.tracer.functions import name_of, plain_function, referred_to
from kernellab.lab.tracer.memory import Memory
from kernellab.lab.tracer.ordering import Ordering
from kernellab.lab.tracer.pointers import Pointer
from kernellab.lab.tracer.schedule import StuckError, Turns
from kernellab.lab.tracer.stops import Stop, bounded_loops, bounded_python, line_of
from kernellab.lab.tracer.tensors import by_name, map_tensors, named_tensors
from kernellab.lab.tracer.trace import Access, Program, Race, Trace, bytes_at, distinct
from kernellab.runtime.any_triton import watching
from kernellab.runtime.backends import backend
from kernellab.runtime.gpu.launches import Launch, Receiver, Tune, configs_of, first_config, run_config

_MOST_PROGRAMS = 1024
_MOST_LANES = 2**22
_GRID_LIMITS = (2**31 - 1, 65_535, 65_535)
_MACHINERY = ("triton.", "kernellab.runtime.", "kernellab.lab.tracer.")


@contextmanager
def caught_launches(receive: Receiver, tune: Tune = first_config) -> Iterator[None]:
    """The package's operations take their GPU paths, and every launch goes to `receive`."""
    with backend("triton"), watching().catching(receive, tune):
        yield


def _check_grid(launch: Launch) -> None:
    for axis, (programs, limit) in enumerate(zip(launch.grid, _GRID_LIMITS, strict=True)):
        if not 0 <= programs <= limit:
            message = f"A GPU refuses the grid {launch.grid}: axis {axis} takes 0 to {limit:,} programs."
            raise Stop("bad grid", message)


class Tracer:
    """Serves one call. Afterwards `trace` holds what happened, also if the call raised."""

    def __init__(self, conditions: Conditions | None = None, strict: bool = False, room: int = 1) -> None:
        """`strict` fills new tensors with NaN, checks hints, and stops at the first lane out of bounds.

        `room` multiplies the limits on programs, lanes and turns of a loop.
        """
        self.conditions = conditions or Conditions()
        self.memory = Memory()
        self.trace = Trace(self.memory.regions)
        self.launches: list[Launch] = []
        self.met: dict[str, str] = {}
        """The conditions that came into play, each with the first line at which it did."""
        self.configs = 1
        """The most configurations that an autotuned kernel had."""
        self.outdated: list[Race] = []
        """With `late_stores`, the loads that went on with an old value."""
        self.chosen: dict[str, None] = {}
        """The configurations that autotuned kernels took."""
        self.block = 0
        """The most lanes that one access had."""
        self._strict, self._room = strict, room * (1 + self.conditions.trials)
        self._config = ""
        self._turns: Turns | None = None
        self._ordering = Ordering(self.trace.races, in_step=True)
        self._tuned: set[tuple[Any, str]] = set()
        self._afterwards: list[Callable[[], None]] = []
        self._program = self._lanes = 0

    def call(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        names: Mapping[str, Any] | None = None,
        own: Callable[..., Any] | None = None,
    ) -> Any:
        """Call a function that launches Triton kernels. Raises `Stop`, or whatever the function raises.

        `names` holds the arguments under other names than the function gives them. `own` is the learner's
        function, if `function` only wraps it.
        """
        for name, tensor in named_tensors(names or by_name(function, arguments, keywords)):
            self.memory.add(tensor, name)
        code = plain_function(own or function)
        for name, tensor in named_tensors(referred_to(code) if code else {}):
            self.memory.add_result(tensor, name)
        allocations = PoisonedAllocations() if self._strict else nullcontext()
        bounded = bounded_python(own or function, self._room * stops.MOST_TURNS_IN_PYTHON)
        with caught_launches(self._launch, self._tune), allocations, self.memory, bounded:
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
        pointers = map_tensors(lambda tensor: Pointer(tensor, self._note_plain), list(arguments.values()))
        places = [()] if programs is None else [(number,) for number in range(programs)]
        self.trace.programs += [Program(0, name_of(function), place) for place in places]
        numbers = range(len(places))
        for number in reversed(numbers) if self.conditions.schedule.backwards else numbers:
            self._program = number
            with bounded_python(function):
                function(*places[number], *pointers)

    def _launch(self, launch: Launch) -> None:
        engine, launch = watching(), replace(launch, config=self._config)
        _check_grid(launch)
        programs, first = self.trace.programs, len(self.trace.programs)
        if max(first + math.prod(launch.grid), len(self.launches)) > (most := self._room * _MOST_PROGRAMS):
            message = f"The call starts over {most:,} programs; its last grid is {launch.grid}."
            raise Stop("too large", f"{message} Use a smaller input or larger blocks.")
        self._meet_arguments(launch)
        axes = max([1] + [axis + 1 for axis, length in enumerate(launch.grid) if length > 1])
        places = [place[::-1] for place in itertools.product(*map(range, launch.grid[::-1]))]
        programs += [Program(len(self.launches), name_of(launch.kernel), place[:axes]) for place in places]
        self.launches.append(launch)
        self._ordering = Ordering(self.trace.races, in_step=launch.arguments.get("num_warps") == 1)
        most_turns = self._room * stops.MOST_TURNS_IN_A_PROGRAM

        with engine.watched(launch, self) as run_program:

            def body() -> None:
                with bounded_loops(launch.kernel.fn.__globals__, most_turns, turns.poll):
                    run_program()

            def select(number: int) -> None:
                engine.select_program(places[number - first])

            self._turns = turns = Turns(range(first, len(programs)), self.conditions.schedule, body, select)
            try:
                turns.run()
            except StuckError as stuck:
                raise self._endless_wait(stuck) from None
            finally:
                self.outdated += self._ordering.outdated.values()
                if self._ordering.unordered:
                    self.met["late_stores"] = ""

    def _tune(self, tuner: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        configs = configs_of(tuner, arguments, keywords)
        config = configs[self.conditions.config % len(configs)]
        named = {**dict(zip(tuner.arg_names, arguments, strict=False)), **keywords}
        key = tuner, repr([named.get(name) for name in tuner.keys])
        trials = self.conditions.trials if len(configs) > 1 and key not in self._tuned else 0
        self._tuned.add(key)
        self.configs = max(self.configs, len(configs))
        settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
        self._config = ", ".join(f"{name}={value}" for name, value in settings.items())
        self.chosen[self._config] = None
        run_config(tuner, config, arguments, keywords, trials)
        self._config = ""

    def _meet_arguments(self, launch: Launch) -> None:
        self.memory.refresh()
        for name, value in launch.values():
            if isinstance(value, torch.Tensor):
                if value.device.type != "cpu":
                    raise ValueError(
                        f"the kernel's argument {name} is on {value.device}, but the interpreter runs on "
                        "copies on the CPU; pass tensors as arguments, and make new ones on their device"
                    )
                self.memory.add(value)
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

    def _note(self, kind: str, line: str, addresses: Any, mask: Any, width: int, order: str = "") -> Any:
        """Record an access of flat lanes, and give those that stay inside a storage."""
        self._lanes += max(len(addresses), 32)
        self.block = max(self.block, len(addresses))
        if self._lanes > (most := self._room * _MOST_LANES):
            message = f"The call accesses memory with over {most:,} lanes."
            raise Stop("too large", f"{message} Use a smaller input, or look for an endless loop.", line)
        allowed, parts = self.memory.split(addresses, mask, width)
        program = self._turns.current.program if self._turns else self._program
        found = [(Access(program, kind, line, number, width, *rest), lanes) for number, lanes, *rest in parts]
        self.trace.accesses += [access for access, _ in found]
        if self._strict and any(len(access.strays) for access, _ in found):
            raise Stop("out of bounds", f"A {kind} lies outside every tensor.", line)
        self._afterwards = []
        for access, lanes in found:
            if len(lanes):
                self._follow(access, lanes, len(addresses), order)
        return allowed

    def _follow(self, access: Access, lanes: Any, count: int, order: str) -> None:
        """Prepare what the race detector is told once the access has been made."""
        contents, before = self.memory.contents(access.region), None
        if not access.kind.endswith("read"):
            before = contents[bytes_at(access.offsets, access.width)]
        elif self.conditions.late_stores:
            late, old = self._ordering.delayed(access)
            self._afterwards.append(partial(contents.__setitem__, late, contents[late]))
            contents[late] = old
        self._afterwards.append(partial(self._ordering.record, access, lanes, count, order, contents, before))

    def _note_plain(self, kind: str, line: str, addresses: Any, mask: Any, width: int) -> Any:
        allowed = self._note(kind, line, addresses, mask, width)
        self.done(changed=False)
        return allowed

    def admit(self, kind: str, addresses: Any, mask: Any, width: int, order: str = "") -> Any:
        flat, line = addresses.ravel().astype(np.int64), _kernel_line()
        allowed = self._note(kind, line, flat, mask.ravel(), width, order)
        if (flat[allowed] % width).any():
            message = f"A {kind} of {width} bytes is at an address that is no multiple of {width}."
            raise Stop("misaligned", f"{message} On a GPU that ends the process's use of CUDA.", line)
        if kind == "write" and len(distinct(flat[allowed])) < allowed.sum():
            self.met.setdefault("first_lane_wins", line)
            if self.conditions.first_lane_wins:
                firsts = np.flatnonzero(allowed)[np.unique(flat[allowed], return_index=True)[1]]
                allowed = np.isin(np.arange(len(flat)), firsts)
        if self._turns:
            self._turns.before_access((line, hash(flat.tobytes()), hash(mask.tobytes())), line)
        return allowed.reshape(addresses.shape)

    def done(self, changed: bool) -> None:
        for step in self._afterwards:
            step()
        self._afterwards = []
        if self._turns:
            self._turns.after_access(changed)

    def barrier(self) -> None:
        if self._turns:
            self._ordering.barrier(self._turns.current.program)

    def filler(self, shape: tuple[int, ...]) -> Any:
        self.met.setdefault("masked", _kernel_line())
        return np.full(shape, np.nan if self.conditions.masked == "nan" else 0, np.float32)

    def tf32(self, values: Any) -> Any:
        """A tensor core ignores the lowest 13 bits."""
        self.met.setdefault("tf32", _kernel_line())
        if not self.conditions.tf32:
            return values
        return (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)

    def hint(self, value: int, multiple: int) -> None:
        if self._strict and value % multiple:
            message = f"tl.multiple_of promises a multiple of {multiple}, and this is none."
            raise Stop("misaligned", f"{message} On a GPU, the wide accesses would fail.", _kernel_line())


def _kernel_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        frame = frame.f_back
    return line_of(frame)
