"""Results with made-up times, for testing what is done with results."""

from dataclasses import replace

from kernellab.bench import Machine, Measurement, Results, Row, Timing
from kernellab.workloads import TensorSpec, Workload

MACHINE = Machine("cpu", "Abacus", "Abacus", "Linux", 2, 10.0, {"torch": "2.11"})


def timed(us, spread=0.01, rounds=11, status="ok"):
    return Measurement(status, "", Timing(us, us * (1 - spread), us * (1 + spread), rounds))


def row(name, ours, theirs=100, size=4, floor_us=50, **labels):
    workload = Workload("triu", [TensorSpec((size, size))], name=name, labels=labels)
    measured = [one if isinstance(one, Measurement) else timed(one) for one in (ours, theirs)]
    return Row(
        workload,
        floor_us=floor_us,
        path="runs",
        contenders=dict(zip(("kernellab", "torch"), measured, strict=True)),
    )


def results(*rows, **machine):
    return Results(replace(MACHINE, **machine), "2026-01-01", rows)
