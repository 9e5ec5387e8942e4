"""What the compiler made of a kernel, as text and figures that need no Triton to be shown."""

import re
from collections import Counter
from typing import Any, NamedTuple

_TYPE_BITS = re.compile(r"\.[bsuf](8|16|32|64)\b")
_INSTRUCTION = re.compile(r"^[\s{]*(?:@!?%?\w+\s+)?([a-z][\w.:]*)", re.MULTILINE)
_LOAD = r"ld(?:\.\w+)*\.global"
_STORE = r"st(?:\.\w+)*\.global"
_ASYNC_LOAD = r"cp\.async\.c[ag]\.shared\.global"
_BULK_LOAD = r"cp\.async\.bulk(?:\.tensor\.\dd)?(?:\.cta_group::\d)?\.shared::\w+\.global"
_BULK_STORE = r"cp(?:\.reduce)?\.async\.bulk(?:\.tensor\.\dd)?\.global"
BULK = "bulk"
"""Stands for a width: a bulk copy moves a whole tile between global and shared memory."""
_TENSOR_CORE = r"wgmma\.mma_async|mma\.sync"
PICKED_OUT = re.compile(
    rf"\b(?:{_LOAD}|{_STORE}|{_ASYNC_LOAD}|{_BULK_LOAD}|{_BULK_STORE}|{_TENSOR_CORE}|(?:atom|red)\."
    r"|tt\.(?:load|store|dot|atomic|descriptor_))"
)
"""The lines of PTX and Triton IR that touch global memory or tensor cores."""


class MachineCode(NamedTuple):
    kernel: str
    warps: int
    loads: dict[str, int]
    """How many PTX instructions there are of each width in bytes, or of `BULK`, widest first."""
    stores: dict[str, int]
    registers: int
    spilled_bytes: int
    shared_bytes: int
    tensor_cores: str
    """The instruction that uses them, or nothing."""
    instructions: int
    ir: str
    ptx: str

    @classmethod
    def of(cls, compiled: Any, disassembly: str) -> "MachineCode":
        ptx = _without_debugging(compiled.asm["ptx"])
        usage = dict(re.findall(r"\b(REG|STACK):(\d+)", disassembly))
        tensor_core = re.search(rf"({_TENSOR_CORE})\S*?\.(m\d+n\d+k\d+)", ptx)
        return cls(
            compiled.metadata.name,
            compiled.metadata.num_warps,
            _bulk(ptx, _BULK_LOAD) | _widths(ptx, f"{_LOAD}|{_ASYNC_LOAD}"),
            _bulk(ptx, _BULK_STORE) | _widths(ptx, _STORE),
            int(usage["REG"]),
            int(usage["STACK"]),
            compiled.metadata.shared,
            " ".join(tensor_core.groups()) if tensor_core else "",
            len(re.findall(r"^\s*/\*[0-9a-f]{4,}\*/\s+(?!NOP)\S", disassembly, re.MULTILINE)),
            _without_locations(compiled.asm["ttir"]),
            ptx,
        )


def _bulk(ptx: str, pattern: str) -> dict[str, int]:
    return {BULK: count} if (count := len(re.findall(pattern, ptx))) else {}


def _widths(ptx: str, pattern: str) -> dict[str, int]:
    widths: Counter[int] = Counter()
    for line in ptx.split("\n"):
        found = _INSTRUCTION.match(line)
        if not found or not re.match(pattern, found[1]):
            continue
        if bits := _TYPE_BITS.search(found[1]):
            vector = re.search(r"\.v(\d)\b", found[1])
            widths[int(bits[1]) // 8 * (int(vector[1]) if vector else 1)] += 1
        else:  # An asynchronous copy has its size after the two addresses.
            widths[int(line.split(",")[2].strip(" ;"), 0)] += 1
    return {str(width): widths[width] for width in sorted(widths, reverse=True)}


def _without_debugging(ptx: str) -> str:
    """Debugging information is half of the text, and names the source's path."""
    code = re.split(r"^\s*\.(?:file|section)\b", ptx, maxsplit=1, flags=re.MULTILINE)[0]
    lines = (line.partition("//")[0].rstrip().expandtabs(4) for line in code.split("\n"))
    return "\n".join(line for line in lines if line and not re.match(r"\s*(\.loc\b|\$L__(tmp|func))", line))


def _without_locations(ir: str) -> str:
    lines = (line for line in ir.split("\n") if line and not line.startswith("#loc"))
    return re.sub(r" loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", "", "\n".join(lines))
