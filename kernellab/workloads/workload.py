"""The description of one call."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Self

import torch
from msgspec import Meta

from kernellab.workloads import fields
from kernellab.workloads.fields import Amount, Natural, Scalar
from kernellab.workloads.records import Record
from kernellab.workloads.sequences import Longest, Offsets, Sequences
from kernellab.workloads.tensors import TensorSpec

DEVICE_TYPES = ("cuda", "cpu")
DeviceType = Annotated[str, Meta(pattern=r"\A(cuda|cpu)\Z", description="one of cuda, cpu")]
_PlainArgument = Annotated[
    Scalar, Meta(description="a finite number, text, a flag or a description of a tensor")
]
# The ranking multiplies times by these labels.
_COUNTING_LABELS = ("calls", "layouts")


@dataclass(frozen=True)
class Workload(Record):
    """A call of the operation `op`, with a `TensorSpec` wherever the call has a tensor."""

    op: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    name: str = ""
    """Defaults to the operation's name."""
    group: str = ""
    devices: Sequence[DeviceType] = DEVICE_TYPES
    sequences: Mapping[str, Sequences] = field(default_factory=dict, hash=False)
    backward: bool = False
    new_shapes: bool = False
    """Whether the benchmark draws the sizes afresh for every call, so that no shape comes twice."""
    seed: Natural = 42
    published_us: Mapping[str, Amount] = field(default_factory=dict, hash=False)
    labels: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Free notes, such as a sweep's parameters. They become columns of the results' DataFrame."""

    def __post_init__(self) -> None:
        super().__post_init__()
        fields.settle(
            self,
            args=tuple(_checked(f"args[{i}]", arg) for i, arg in enumerate(self.args)),
            kwargs={key: _checked(f"kwargs[{key!r}]", value) for key, value in self.kwargs.items()},
            name=self.name or self.op,
        )
        for key, value in self.labels.items():
            fields.checked(f"labels[{key!r}]", value, Scalar)
            if key in _COUNTING_LABELS and isinstance(value, int) and value > fields.LARGEST:
                fields.refuse(f"labels[{key!r}]", "a count below 2**63", value)
        self._check_sequences()
        self._check_tensors()

    @classmethod
    def of(cls, op: str, /, *args: Any, name: str = "", group: str = "", **kwargs: Any) -> Self:
        """Written like the call: `Workload.of("cat", [TensorSpec((8, 8), count=2)], dim=1)`."""
        return cls(op, args, kwargs, name=name, group=group)

    def stored(self) -> dict[str, Any]:
        """Its name comes first. What a subclass adds, such as a function, is not stored."""
        own = {field.name for field in dataclasses.fields(Workload)}
        return {"name": self.name} | {name: value for name, value in super().stored().items() if name in own}

    def _check_sequences(self) -> None:
        for argument in _flattened((*self.args, *self.kwargs.values())):
            for name in _sequences_named_by(argument):
                if name not in self.sequences:
                    raise ValueError(f"sequences: an argument refers to {name!r}, which is not defined here")

    def _check_tensors(self) -> None:
        specs = tensor_specs(self)
        fields.integer("the number of tensors", sum(spec.count for spec in specs), most=fields.MOST_TENSORS)
        if self.backward and not any(spec.requires_grad for spec in specs):
            raise ValueError("backward: no tensor has requires_grad")
        if self.backward and self.new_shapes:
            raise ValueError("new_shapes: such a row times the forward pass only, so leave out backward")
        dtypes: dict[str, object] = {}
        for spec in specs:
            if spec.storage is not None and dtypes.setdefault(spec.storage, spec.dtype) != spec.dtype:
                raise ValueError(f"storage: the views of {spec.storage!r} must have one dtype")


def tensor_specs(workload: Workload) -> list[TensorSpec]:
    """In the order of the call, which is also the order in which sizes and values are drawn."""
    arguments = _flattened((*workload.args, *workload.kwargs.values()))
    return [argument for argument in arguments if isinstance(argument, TensorSpec)]


def _flattened(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from argument if isinstance(argument, tuple) else (argument,)


def _sequences_named_by(argument: Any) -> list[str]:
    if isinstance(argument, TensorSpec):
        return [size for size in argument.shape if isinstance(size, str)]
    if isinstance(argument, Offsets):
        return [argument.offsets_of]
    return [argument.longest_of] if isinstance(argument, Longest) else []


def _checked(place: str, argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(_checked_single(f"{place}[{i}]", item) for i, item in enumerate(argument))
    argument = _checked_single(place, argument)
    if isinstance(argument, TensorSpec) and argument.count != 1:
        raise ValueError(f"{place}: count: several tensors must stand inside a list")
    return argument


def _checked_single(place: str, argument: Any) -> Any:
    if isinstance(argument, TensorSpec | Offsets | Longest):
        return argument
    if isinstance(argument, torch.dtype):
        return fields.DTYPES[fields.dtype_name(place, argument)]
    if not isinstance(argument, dict):
        return fields.checked(place, argument, _PlainArgument)
    with fields.inside(place):
        if argument.keys() == {"torch_dtype"}:
            return fields.DTYPES[fields.dtype_name("torch_dtype", argument["torch_dtype"])]
        kind = Offsets if "offsets_of" in argument else Longest if "longest_of" in argument else TensorSpec
        return kind.read(argument)
