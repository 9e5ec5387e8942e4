"""The Triton kernel for lines that are many and short: each thread walks along lines of its own."""

from kernellab.ops.scan.gpu import plan_walk as plan_gpu_walk
from kernellab.ops.scan.gpu.access import converted, widened
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import VOLUME, find_corner, find_order, place, shuffle, skewed

_RUN = tl.constexpr(plan_gpu_walk.RUN)


@triton.jit
def _identity(LINES: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    state = ()
    for field in tl.static_range(len(RULE.dtypes)):
        state += (tl.full((LINES,), RULE.identity[field], RULE.dtypes[field]),)
    return state


@triton.jit
def _load(address: tl.tensor, row: tl.tensor, at: tl.tensor, mask: tl.tensor, SIDE: tl.constexpr) -> tl.tuple:
    pointers = address.to(tl.pointer_type(SIDE.dtype)) + row * SIDE.parts + at * SIDE.parts
    stored = ()
    for part in tl.static_range(SIDE.parts):
        stored += (tl.load(pointers + part, mask=mask),)
    return stored


@triton.jit
def _numbers(
    stored: tl.tuple,
    order: tl.tensor,
    crossed: tl.tensor,
    SIDE: tl.constexpr,
    TARGET: tl.constexpr,
    RULE: tl.constexpr,
) -> tl.tuple:
    """The real parts that the rule wants, in the accumulator's dtype and the target's order."""
    parts = ()  # type: tuple[tl.tensor, ...]
    for part in tl.static_range(min(SIDE.parts, TARGET.parts)):
        number = widened(stored[part], part, SIDE)
        if crossed:
            number = shuffle(number, order)
        parts += (converted(number, TARGET, RULE),)
    if SIDE.parts < TARGET.parts:
        parts += (tl.zeros_like(parts[0]),)
    return parts


@triton.jit
def _store(base: tl.tensor, at: tl.tensor, parts: tl.tuple, mask: tl.tensor) -> None:
    real = parts[0]
    if real.dtype == tl.float64 and base.dtype.element_ty != tl.float64:
        real = real.to(tl.float32)
    if len(parts) == 2:
        pairs = tl.join(real, parts[1].to(real.dtype))
        tl.store((base + 2 * at)[:, None] + tl.arange(0, 2)[None, :], pairs, mask=mask[:, None])
    else:
        tl.store(base + at, real.to(base.dtype.element_ty), mask=mask)


@triton.jit
def walk_lines(
    source: tl.tensor,
    second_source: tl.tensor,
    indices: tl.tensor,
    target: tl.tensor,
    scratch: tl.tensor,
    length: tl.tensor,
    direction: tl.tensor,
    source_step: tl.tensor,
    target_step: tl.tensor,
    advance: tl.tensor,
    grid: tl.tuple,
    steps: tl.tuple,
    source_side: tl.tuple,
    target_side: tl.tuple,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
    SOURCE: tl.constexpr,
    TARGET: tl.constexpr,
) -> None:
    """A program takes a box of lines or, with an `advance`, the next so many. `TILE.run` loads overlap."""
    program = tl.program_id(0).to(length.dtype)
    corner = find_corner(program, grid)[0]
    index = program * advance + tl.arange(0, TILE.columns)
    loaded = skewed(index, grid)
    source_at, source_first, _ = place(loaded, corner, source_side)
    target_at, target_first, _ = place(index, corner, target_side)
    order, crossed = find_order(index, grid, steps), advance == 0
    wanted, inside = loaded < grid[VOLUME], index < grid[VOLUME]
    origin = tl.where(direction < 0, length - 1, 0)

    carry = _identity(TILE.columns, RULE)
    for start in range(0, length, _RUN):
        run = _identity(TILE.columns, RULE)
        for first in range(start, tl.minimum(start + _RUN, length), TILE.run):
            positions, rows = (), ()
            for step in tl.static_range(TILE.run):
                # Unlike a mask, the clamp keeps the compiler from giving each address a register for good.
                positions += (origin + direction * tl.minimum(first + step, length - 1),)
                row = source_first + positions[step] * source_step
                rows += (_load(source, row, source_at, wanted, SOURCE),)
                if RULE.sources == 2:
                    rows += (_load(second_source, row, source_at, wanted, SOURCE),)
            for step in tl.static_range(TILE.run):
                if first + step < length:
                    parts = ()
                    for which in tl.static_range(RULE.sources):
                        parts += _numbers(
                            rows[step * RULE.sources + which], order, crossed, SOURCE, TARGET, RULE
                        )
                    run = RULE.combine(run, RULE.lift(parts, tl.broadcast_to(positions[step], index.shape)))
                    results = RULE.finish(RULE.combine(carry, run))
                    row = target_first + positions[step] * target_step
                    if RULE.indexed:
                        _store(indices.to(tl.pointer_type(tl.int64)) + row, target_at, (results[1],), inside)
                        results = (results[0],)
                    _store(
                        target.to(tl.pointer_type(TARGET.dtype)) + row * TARGET.parts,
                        target_at,
                        results,
                        inside,
                    )
        carry = RULE.combine(carry, run)
