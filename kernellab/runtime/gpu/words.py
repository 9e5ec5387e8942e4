"""Storing a tile of narrow elements as whole words, though its rows start anywhere.

Each row of a tile moves right, to its next word boundary. The few elements that this leaves at the two ends
of a matrix's row are stored singly.
"""

from kernellab.runtime.any_triton import tl, triton


@triton.jit
def before_word(base: tl.tensor, row_at: tl.tensor, PACKED: tl.constexpr) -> tl.tensor:
    """How many elements of the row at this offset lie before its first word."""
    first = base.to(tl.int64) // base.dtype.element_ty.itemsize
    return (0 - first.to(row_at.dtype) - row_at) & (PACKED - 1)


@triton.jit
def store_words(
    base: tl.tensor,
    row_at: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    values: tl.tensor,
    PACKED: tl.constexpr,
) -> None:
    """The words that lie wholly inside their rows. `columns` are those of the tile before it moved."""
    moved = before_word(base, row_at, PACKED)
    pointers = tl.multiple_of(base + (row_at + moved + columns), PACKED * base.dtype.element_ty.itemsize)
    whole = tl.max_constancy((columns | (PACKED - 1)) < width - moved, PACKED)
    tl.store(tl.max_contiguous(pointers, PACKED), values, mask=whole)


@triton.jit
def row_ends(
    left: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PACKED: tl.constexpr
) -> tl.tuple:
    """Row and column of the first and last elements of a tile's rows, and which are this tile's to store."""
    flat = tl.arange(0, ROWS * 2 * PACKED)
    end = flat % (2 * PACKED)
    columns = tl.where(end < PACKED, end, width - 2 * PACKED + end)
    return (
        (flat // (2 * PACKED)).to(width.dtype),
        columns,
        tl.where(end < PACKED, left == 0, left + COLUMNS >= width),
    )
