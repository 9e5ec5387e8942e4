"""The description of one call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import torch

from kernellab.workloads import fields
from kernellab.workloads.sequences import Longest, Offsets, Sequences
from kernellab.workloads.tensors import TensorSpec

DEVICE_TYPES = ("cuda", "cpu")


@dataclass(frozen=True)
class Workload:
    """A call of the operation `op`, with a `TensorSpec` wherever the call has a tensor."""

    op: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    name: str = ""
    """Defaults to the operation's name."""
    group: str = ""
    devices: Sequence[str] = DEVICE_TYPES
    sequences: Mapping[str, Sequences] = field(default_factory=dict, hash=False)
    backward: bool = False
    new_shapes: bool = False
    """Whether the benchmark draws the sizes afresh for every call, so that no shape comes twice."""
    seed: int = 42
    published_us: Mapping[str, float] = field(default_factory=dict, hash=False)
    labels: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Free notes, such as a sweep's parameters. They become columns of the results' DataFrame."""

    def __post_init__(self) -> None:
        kwargs = fields.mapping("kwargs", self.kwargs)
        published = fields.mapping("published_us", self.published_us)
        labels = fields.mapping("labels", self.labels)
        devices = fields.items("devices", self.devices)
        fields.settle(
            self,
            op=fields.text("op", self.op),
            args=tuple(_checked(f"args[{i}]", arg) for i, arg in enumerate(fields.items("args", self.args))),
            kwargs={key: _checked(f"kwargs[{key!r}]", value) for key, value in kwargs.items()},
            name=fields.text("name", self.name) or self.op,
            group=fields.text("group", self.group),
            devices=tuple(fields.choice("devices", device, DEVICE_TYPES) for device in devices),
            sequences=fields.mapping("sequences", self.sequences),
            backward=fields.flag("backward", self.backward),
            new_shapes=fields.flag("new_shapes", self.new_shapes),
            seed=fields.integer("seed", self.seed),
            published_us={key: fields.number("published_us", us, 0) for key, us in published.items()},
            labels={key: fields.scalar(f"labels[{key!r}]", value) for key, value in labels.items()},
        )
        self._check_sequences()
        self._check_tensors()

    @classmethod
    def of(cls, op: str, /, *args: Any, name: str = "", group: str = "", **kwargs: Any) -> Self:
        """Written like the call: `Workload.of("cat", [TensorSpec((8, 8), count=2)], dim=1)`."""
        return cls(op, args, kwargs, name=name, group=group)

    def _check_sequences(self) -> None:
        for name, sequences in self.sequences.items():
            if not isinstance(sequences, Sequences):
                fields.refuse(f"sequences[{name!r}]", "Sequences", sequences)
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
    if isinstance(argument, list | tuple):
        return tuple(_checked_single(f"{place}[{i}]", item) for i, item in enumerate(argument))
    if isinstance(argument, TensorSpec) and argument.count != 1:
        raise ValueError(f"{place}: count: several tensors must stand inside a list")
    return _checked_single(place, argument)


def _checked_single(place: str, argument: Any) -> Any:
    if isinstance(argument, TensorSpec | Offsets | Longest):
        return argument
    if isinstance(argument, torch.dtype):
        return fields.DTYPES[fields.dtype_name(place, argument)]
    return fields.scalar(place, argument)
