"""The exercises of primer A, in plain Python: one thread's work, and the price of a warp's load."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.inputs import blank, numbered
from kernellab.lab.exercises.steps import Step
from kernellab.lab.tracer.trace import Trace


def add_one_pair(thread: int, out: Any, a: Any, b: Any) -> None:
    if thread < out.shape[0]:
        out[thread] = a[thread] + b[thread]


def _pair(count: int, layout: str = "contiguous") -> Case:
    return {"out": blank([count], layout), "a": numbered([count], layout), "b": numbered([count], first=20)}


def _own_element(trace: Trace, case: Case) -> str | None:
    out = case["out"]
    for access in trace.select("out", "write"):
        for place in (access.offsets // out.itemsize - out.storage_offset()).tolist():
            if place != access.program:
                return f"The values are right, but thread {access.program} writes out[{place}]."
    return None


def count_sectors(first: int, stride: int, itemsize: int) -> int:
    return len({(first + thread * stride) * itemsize // 32 for thread in range(32)})


def _sectors_by_marking(first: int, stride: int, itemsize: int) -> int:
    memory = bytearray((first + 32 * stride + 1) * itemsize)
    for thread in range(32):
        memory[(first + thread * stride) * itemsize] = 1
    return sum(any(memory[start : start + 32]) for start in range(0, len(memory), 32))


def _loads() -> Iterator[Case]:
    for first, itemsize, stride in product((0, 1, 8, 13), (4, 2, 8, 1), (1, 2, 3, 8, 12, 100, 0)):
        yield {"first": first, "stride": stride, "itemsize": itemsize}


EXERCISES = (
    Step(
        name="be-a-thread",
        kind="pointers",
        statement="""
            `add_one_pair(thread, out, a, b)` is one thread's share of `out = a + b`, for contiguous vectors.
            Thread number `thread` writes the element of that number, and no other. The checker starts threads
            in whole warps of 32, as a GPU does, so some of them have no element and must do nothing.
        """,
        hints=[
            "You need no loop. The checker calls your function once for each thread.",
            "The vectors have `out.shape[0]` elements. Compare `thread` with that before you read anything.",
        ],
        solution=add_one_pair,
        explanation="Nearly every GPU kernel begins so: find out who you are, and whether you have work.",
        cases=lambda: [_pair(*each) for each in product((1, 5, 32, 33), ("contiguous", "misaligned"))],
        reference=lambda out, a, b: a + b,
        programs=lambda out, a, b: -(-len(out) // 32) * 32,
        rule=_own_element,
        example=lambda: _pair(10),
    ),
    Exercise(
        name="count-sectors",
        kind="python",
        statement="""
            Thread `t` of a warp of 32 loads element `first + t * stride` of a tensor whose elements have
            `itemsize` bytes each. The tensor begins where a sector does. `count_sectors(first, stride,
            itemsize)` gives the number of 32-byte sectors that this load fetches.
        """,
        hints=[
            "Element `i` begins at byte `i * itemsize`, and byte `b` lies in sector `b // 32`.",
            "A sector that several threads want is fetched once. A Python `set` keeps each number once.",
        ],
        solution=count_sectors,
        explanation="""
            Try `count_sectors(1, 1, 4)`. Neighbours that do not begin where a sector does need 5 sectors and
            not 4. Such a tensor is called *misaligned*, and `x[1:]` is enough to make one.
        """,
        cases=_loads,
        reference=_sectors_by_marking,
    ),
)
