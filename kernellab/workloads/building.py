"""Builds a workload's arguments on a device."""

from typing import Any, NamedTuple

import torch

from kernellab.runtime.compat.nested import view_of_buffer
from kernellab.runtime.compat.torch_state import negative_view
from kernellab.workloads import fields
from kernellab.workloads.drawing import View, draw
from kernellab.workloads.sequences import Longest, Offsets
from kernellab.workloads.tensors import TensorSpec, dtype_of
from kernellab.workloads.values import default_distribution, fill
from kernellab.workloads.workload import Workload

Buffers = dict[int | str, torch.Tensor]


class Call(NamedTuple):
    """Real arguments: `function(*call.args, **call.kwargs)`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def build(workload: Workload, device: str | torch.device = "cpu") -> Call:
    """Make the arguments. Their values depend on the workload and the device, not on torch's own seed."""
    return build_over({}, workload, device)


def build_over(buffers: Buffers, workload: Workload, device: str | torch.device) -> Call:
    """The same, as views of the buffers that other draws of this workload left, where those suffice."""
    builder = _Builder(workload, torch.device(device), buffers)
    args = tuple(builder.argument(value) for value in workload.args)
    kwargs = {name: builder.argument(value) for name, value in workload.kwargs.items()}
    if isinstance(kwargs.get("out"), list):
        kwargs["out"] = tuple(kwargs["out"])
    return Call(args, kwargs)


class _Builder:
    """Hands out the drawn tensors in the order of the call."""

    def __init__(self, workload: Workload, device: torch.device, buffers: Buffers) -> None:
        self.op = workload.op
        self.device = device
        self.drawing = draw(workload)
        self.views = iter(self.drawing.views)
        self.generator = torch.Generator(device).manual_seed(workload.seed)
        self.buffers = buffers
        self.offsets: dict[Offsets, torch.Tensor] = {}
        self.lengths: dict[str, torch.Tensor] = {}

    def argument(self, value: Any) -> Any:
        if isinstance(value, tuple):
            counts = (item.count if isinstance(item, TensorSpec) else 1 for item in value)
            return [
                self.argument(item) for item, count in zip(value, counts, strict=True) for _ in range(count)
            ]
        if isinstance(value, TensorSpec):
            return self._tensor(next(self.views))
        if isinstance(value, Offsets):
            return self._offsets(value)
        if isinstance(value, Longest):
            return max(self.drawing.batches[value.longest_of].lengths)
        return value

    def _tensor(self, view: View) -> torch.Tensor:
        spec = view.spec
        tensor = self._buffer(view).as_strided(view.shape, view.strides, spec.offset)
        if spec.nested is not None:
            dim, name = next((dim, size) for dim, size in enumerate(spec.shape) if isinstance(size, str))
            nest = self._jagged if spec.nested == "jagged" else self._strided_nested
            tensor = nest(tensor, dim, name)
            tensor = tensor.contiguous() if spec.nested == "contiguous" else tensor
        if spec.conj:
            tensor = tensor.conj()
        if spec.neg:
            tensor = negative_view(tensor)
        return tensor.detach().requires_grad_() if spec.requires_grad else tensor

    def _buffer(self, view: View) -> torch.Tensor:
        extent = self.drawing.extents[view.buffer]
        if view.buffer not in self.buffers or len(self.buffers[view.buffer]) < extent:
            dtype = dtype_of(view.spec)
            buffer = torch.empty(extent, dtype=dtype, device=self.device)
            fill(buffer, view.spec.values or default_distribution(self.op, dtype, view.shape), self.generator)
            self.buffers[view.buffer] = buffer
        return self.buffers[view.buffer]

    def _offsets(self, wanted: Offsets) -> torch.Tensor:
        # Torch takes two jagged tensors for equally ragged only if they share the very same index tensors.
        if wanted not in self.offsets:
            offsets = self.drawing.batches[wanted.offsets_of].offsets
            dtype = fields.DTYPES[str(wanted.dtype)]
            self.offsets[wanted] = torch.tensor(offsets, dtype=dtype, device=self.device)
        return self.offsets[wanted]

    def _jagged(self, tokens: torch.Tensor, dim: int, name: str) -> torch.Tensor:
        batch = self.drawing.batches[name]
        if name not in self.lengths and sum(batch.lengths) != batch.offsets[-1]:
            self.lengths[name] = torch.tensor(batch.lengths, device=self.device)
        return torch.nested.nested_tensor_from_jagged(
            tokens,
            self._offsets(Offsets(name, "int64")),
            self.lengths.get(name),
            jagged_dim=dim + 1,
            min_seqlen=min(batch.lengths) if batch.longest_known else None,
            max_seqlen=max(batch.lengths) if batch.longest_known else None,
        )

    def _strided_nested(self, tokens: torch.Tensor, dim: int, name: str) -> torch.Tensor:
        batch = self.drawing.batches[name]
        sizes = torch.tensor(tokens.shape, device="cpu").repeat(len(batch.lengths), 1)
        sizes[:, dim] = torch.tensor(batch.lengths, device="cpu")
        strides = torch.tensor(tokens.stride(), device="cpu").repeat(len(batch.lengths), 1)
        starts = torch.tensor(batch.offsets[:-1], device="cpu") * tokens.stride(dim) + int(
            tokens.storage_offset()
        )
        whole = tokens.as_strided((tokens.untyped_storage().nbytes() // tokens.element_size(),), (1,), 0)
        # The public constructors copy, which would lose the strides and the gaps.
        return view_of_buffer(whole, sizes, strides, starts)
