"""Letting plain launches take CPU tensors."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from kernellab.runtime.any_triton import watching
from kernellab.runtime.executor.bounds import Bounds, Unwatched
from kernellab.runtime.gpu.launches import Launch


@contextmanager
def on_cpu() -> Iterator[None]:
    """Within it, this thread's `kernel[grid](...)` runs on CPU tensors, one program after another.

    That is slow, and for small inputs. An access outside every tensor raises `IndexError`, and an autotuned
    kernel takes its first configuration. It also serves as a decorator: `@lab.on_cpu()`.
    """
    with watching().catching(_run):
        yield


def _run(launch: Launch) -> None:
    for name, value in launch.values():
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            raise ValueError(
                f"on_cpu(): the kernel's argument {name} is on {value.device}, and not on the CPU"
            )
    engine = watching()
    with engine.watched(launch, Unwatched() if launch.variant else Bounds(launch)) as run_program:
        for place in itertools.product(*map(range, launch.grid[::-1])):
            engine.select_program(place[::-1])
            run_program()
