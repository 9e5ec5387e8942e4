"""The sector floor's bytes: a GPU's memory moves whole sectors, however little of each a call needs."""

from collections.abc import Iterable
from typing import Any

import torch

from kernellab.interop.describing import tensors_in
from kernellab.runtime.layout import Layout

SECTOR = 32


def sector_bytes(op: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> int:
    """Of the distinct sectors that a call must read, and those that it must write, each once.

    A sector that is only partly written may have to be read too. That is left out: this is a lower bound.
    """
    inputs = list(tensors_in((args, [value for name, value in kwargs.items() if name != "out"])))
    needed = None
    if op.removesuffix("_") in ("triu", "tril"):
        diagonal = args[1] if len(args) > 1 else kwargs.get("diagonal", 0)
        ones = torch.ones(inputs[0].shape[-2:], dtype=torch.bool, device=inputs[0].device)
        needed = ones.triu_(diagonal) if op.startswith("triu") else ones.tril_(diagonal)
        if op.endswith("_"):
            return SECTOR * count_sectors(inputs, ~needed)
    return SECTOR * (count_sectors(inputs, needed) + count_sectors(tensors_in(result)))


def count_sectors(tensors: Iterable[torch.Tensor], needed: torch.Tensor | None = None) -> int:
    """Those that hold an element of any of the tensors, or only of the elements where `needed` is true."""
    touched: dict[int, torch.Tensor] = {}
    for tensor in tensors:
        if tensor.numel():
            storage, (first, sectors) = tensor.untyped_storage(), _sectors_of(tensor, needed)
            if storage.data_ptr() not in touched:
                touched[storage.data_ptr()] = sectors.new_zeros(storage.nbytes() // SECTOR + 1)
            touched[storage.data_ptr()][first : first + len(sectors)] |= sectors
    return int(sum(sectors.count_nonzero() for sectors in touched.values()))


def _sectors_of(tensor: torch.Tensor, needed: torch.Tensor | None) -> tuple[int, torch.Tensor]:
    """The first sector of its span, counted from its storage's start, and whether each one is touched."""
    in_sector = SECTOR // tensor.itemsize
    first, offset = divmod(int(tensor.storage_offset()), in_sector)
    count = -(-(offset + Layout.of(tensor).span // tensor.itemsize) // in_sector)
    marks = torch.zeros((count, in_sector), dtype=torch.bool, device=tensor.device)
    shape = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    elements = marks.as_strided(shape, tensor.stride(), offset)
    if needed is None:
        elements.fill_(True)
    else:
        for dim in range(-needed.dim(), 0):
            needed = needed if tensor.stride(dim) else needed.any(dim, keepdim=True)
        elements.masked_fill_(needed, True)
    return first, marks.any(1)
