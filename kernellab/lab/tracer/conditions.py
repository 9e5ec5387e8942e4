"""What a GPU leaves open, and a traced call must choose. A right kernel is right under any choice."""

from typing import Literal, NamedTuple

from kernellab.lab.tracer.schedule import IN_ORDER, Schedule


class Conditions(NamedTuple):
    schedule: Schedule = IN_ORDER
    masked: Literal["zero", "nan"] = "zero"
    """What the masked lanes of a floating-point load hold, if it has no `other`."""
    first_lane_wins: bool = False
    """Where several lanes of one store have one address. Otherwise the last one does."""
    late_stores: bool = False
    """Whether other programs see a store late, and out of order, unless something orders it."""
    config: int = 0
    """Which configuration an autotuned kernel takes."""
    trials: int = 0
    """How often an autotuned kernel runs before that, as it does in a first call."""
    tf32: bool = True
    """Whether `tl.dot` rounds as a GPU does. It is switched off only to find out if that is to blame."""
