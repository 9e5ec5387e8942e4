"""What each scan computes, written once for both back ends.

A rule is three functions. `lift` makes a state of one element, given its real parts and its position.
`combine` makes one state of two neighbouring ones, and is associative. `finish` gives a state's result.

They are never called as they stand: `bound_to` gives them a language, in which they are compiled for a
GPU or for the CPU's vectors. So they keep to operators and the few functions that both languages have.
"""

import types
from collections.abc import Callable
from typing import Any

Value = Any
State = Any
"""A tuple of values."""

xp: Any = None
"""The language: `where`, `exp2`, `log`, `sqrt`, `sin`, `cos`, `abs` and `zeros_like`."""


def lift_as_is(parts: State, position: Value) -> State:
    return parts


def finish_as_is(state: State) -> State:
    return state


def add(left: State, right: State) -> State:
    return (left[0] + right[0],)


def add_complex(left: State, right: State) -> State:
    return left[0] + right[0], left[1] + right[1]


def multiply(left: State, right: State) -> State:
    return (left[0] * right[0],)


def multiply_complex(left: State, right: State) -> State:
    return left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]


def lift_with_position(parts: State, position: Value) -> State:
    return parts[0], position


def _keep(left: State, right: State, right_is_no_worse: Value) -> State:
    """The later of two equals wins, and NaN beats every number. The identity has position -1."""
    later = (right_is_no_worse | (right[0] != right[0])) & (right[1] >= 0)
    return xp.where(later, right[0], left[0]), xp.where(later, right[1], left[1])


def keep_larger(left: State, right: State) -> State:
    return _keep(left, right, right[0] >= left[0])


def keep_smaller(left: State, right: State) -> State:
    return _keep(left, right, right[0] <= left[0])


def _shrinkage(left: Value, right: Value) -> Value:
    """exp(smaller - larger), which is 1 for equal infinities."""
    return xp.exp2(xp.where(left == right, 0.0, xp.abs(left - right) * -1.4426950408889634))


def lift_exponential(parts: State, position: Value) -> State:
    """The state (peak, rest) stands for exp(peak) * (1 + rest), so nothing overflows and no log is due."""
    return parts[0], xp.zeros_like(parts[0])


def add_exponentials(left: State, right: State) -> State:
    later = right[0] > left[0]
    larger, smaller = xp.where(later, right[1], left[1]), xp.where(later, left[1], right[1])
    return xp.where(later, right[0], left[0]), larger + _shrinkage(left[0], right[0]) * (smaller + 1.0)


def finish_logarithm(state: State) -> State:
    peak, rest = state
    whole = rest + 1.0
    # Adding back what the rounding of `whole` lost keeps a tiny rest, as log1p does.
    return (peak + (xp.log(whole) + xp.where(rest < 1.0, rest - (whole - 1.0), 0.0)),)


def lift_complex_exponential(parts: State, position: Value) -> State:
    """The state (peak, phase, x, y) stands for exp(peak) * (x + iy). `phase` is the largest term's."""
    return parts[0], parts[1], xp.cos(parts[1]), xp.sin(parts[1])


def add_complex_exponentials(left: State, right: State) -> State:
    # The identity has no length, and must not lend its phase to a first element of -inf.
    later = (right[0] > left[0]) | ((left[2] == 0.0) & (left[3] == 0.0) & (right[0] == left[0]))
    shrinkage = _shrinkage(left[0], right[0])
    of_left, of_right = xp.where(later, shrinkage, 1.0), xp.where(later, 1.0, shrinkage)
    return (
        xp.where(later, right[0], left[0]),
        xp.where(later, right[1], left[1]),
        left[2] * of_left + right[2] * of_right,
        left[3] * of_left + right[3] * of_right,
    )


def _halved(tangent: Value) -> Value:
    """The tangent of half the angle."""
    return tangent / (xp.sqrt(tangent * tangent + 1.0) + 1.0)


def _angle(x: Value, y: Value, length: Value) -> Value:
    """atan2(y, x), which Triton's interpreter lacks: a sixteenth of the angle needs only a short series."""
    tangent = _halved(_halved(_halved(xp.where(length == 0.0, 0.0, y / (length + xp.abs(x))))))
    square = tangent * tangent
    series = ((square * (-1 / 15) + 1 / 13) * square - 1 / 11) * square + 1 / 9
    series = (((series * square - 1 / 7) * square + 1 / 5) * square - 1 / 3) * square + 1.0
    acute = tangent * series * 16.0
    return xp.where(x < 0.0, xp.where(y < 0.0, -acute - 3.141592653589793, -acute + 3.141592653589793), acute)


def finish_complex_logarithm(state: State) -> State:
    """Of all the logarithms, the one whose imaginary part is nearest to the largest term's."""
    peak, phase, x, y = state
    cosine, sine = xp.cos(phase), xp.sin(phase)
    length = xp.sqrt(x * x + y * y)
    return peak + xp.log(length), phase + _angle(x * cosine + y * sine, y * cosine - x * sine, length)


def _times(left: Value, right: Value) -> Value:
    """A zero cuts a recurrence off, even from an infinity or a NaN."""
    return xp.where((left == 0.0) | (right == 0.0), 0.0, left * right)


def compose(left: State, right: State) -> State:
    """The state (a, b) stands for the step h -> a * h + b."""
    return _times(left[0], right[0]), _times(left[1], right[0]) + right[1]


def compose_complex(left: State, right: State) -> State:
    return (
        _times(left[0], right[0]) - _times(left[1], right[1]),
        _times(left[0], right[1]) + _times(left[1], right[0]),
        _times(left[2], right[0]) - _times(left[3], right[1]) + right[2],
        _times(left[2], right[1]) + _times(left[3], right[0]) + right[3],
    )


def finish_step(state: State) -> State:
    return (state[1],)


def finish_complex_step(state: State) -> State:
    return state[2], state[3]


def bound_to(names: dict[str, Any], decorate: Callable[[Any], Any]) -> dict[str, Any]:
    """Copies of the functions above, by name, that see `names` and each other in place of our globals."""
    scope = {"__name__": __name__, **names}
    for name, function in globals().items():
        # From Python 3.14, a module's annotations are a function too.
        if isinstance(function, types.FunctionType) and name not in ("bound_to", "__annotate__"):
            scope[name] = decorate(types.FunctionType(function.__code__, scope, name))
    return scope
