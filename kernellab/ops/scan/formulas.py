"""What each scan computes, written once for both back ends.

A rule is three functions. `lift` makes a state of one element, given its real parts (then the gate's
and the initial state's, if the scan has those) and its step: how many elements the scan has passed in this
line. `combine` makes one state of two neighbouring ones, and is associative. `finish` gives a state's result.
`rules.py` says which three make each scan.

They are never called as they stand: `bound_to` gives them a language, in which they are compiled for a
GPU or for the CPU's vectors. So they keep to operators and the few functions that both languages have.
"""

# Triton cannot unpack a tuple into another.
# ruff: noqa: RUF005

import types
from collections.abc import Callable
from typing import Any

Value = Any
State = Any
"""A tuple of values."""

xp: Any = None
"""The language: `where`, `exp2`, `log`, `sqrt`, `sin`, `cos`, `abs`, `zeros_like` and `static_range`."""

inner_lift: Any = None
inner_combine: Any = None
inner_finish: Any = None
"""For a rule that is built on another, that other's functions."""


def choose(condition: Value, state: State, otherwise: State) -> State:
    chosen = ()
    for field in xp.static_range(len(state)):
        chosen += (xp.where(condition, state[field], otherwise[field]),)
    return chosen


def lift_as_is(parts: State, step: Value) -> State:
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
    """One is left out, as its imaginary zero would turn an infinity into NaN, and lose the sign of a zero."""
    product = left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]
    product = choose((right[0] == 1.0) & (right[1] == 0.0), left, product)
    return choose((left[0] == 1.0) & (left[1] == 0.0), right, product)


def lift_with_position(parts: State, step: Value) -> State:
    return parts[0], step


def _keep(left: State, right: State, right_is_no_worse: Value) -> State:
    """The later of two equals wins, and NaN beats every number. The identity has step -1."""
    return choose((right_is_no_worse | (right[0] != right[0])) & (right[1] >= 0), right, left)


def keep_larger(left: State, right: State) -> State:
    return _keep(left, right, right[0] >= left[0])


def keep_smaller(left: State, right: State) -> State:
    return _keep(left, right, right[0] <= left[0])


def _shrinkage(left: Value, right: Value) -> Value:
    """exp(smaller - larger), which is 1 for equal infinities."""
    return xp.exp2(xp.where(left == right, 0.0, xp.abs(left - right) * -1.4426950408889634))


def lift_exponential(parts: State, step: Value) -> State:
    """The state (maximum, rest) stands for exp(maximum) * (1 + rest), as in an online softmax."""
    return parts[0], xp.zeros_like(parts[0])


def add_exponentials(left: State, right: State) -> State:
    later = right[0] > left[0]
    larger, smaller = xp.where(later, right[1], left[1]), xp.where(later, left[1], right[1])
    return xp.where(later, right[0], left[0]), larger + _shrinkage(left[0], right[0]) * (smaller + 1.0)


def finish_logarithm(state: State) -> State:
    maximum, rest = state
    whole = rest + 1.0
    # Adding back what the rounding of `whole` lost keeps a tiny rest, as log1p does.
    return (maximum + (xp.log(whole) + xp.where(rest < 1.0, rest - (whole - 1.0), 0.0)),)


def lift_complex_exponential(parts: State, step: Value) -> State:
    """The state (maximum, phase, x, y) stands for exp(maximum) * (x + iy). `phase` is the largest term's."""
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
    maximum, phase, x, y = state
    cosine, sine = xp.cos(phase), xp.sin(phase)
    length = xp.sqrt(x * x + y * y)
    return maximum + xp.log(length), phase + _angle(x * cosine + y * sine, y * cosine - x * sine, length)


def _both_gates(left: Value, right: Value) -> Value:
    """A zero gate beats a product of others that has overflowed, as it would in a loop."""
    product = left * right
    return xp.where(product != product, xp.zeros_like(product), product)


def _gated(value: Value, gate: Value) -> Value:
    """Likewise a zero stays zero."""
    return value * xp.where(value == 0, xp.zeros_like(gate), gate)


def lift_affine(parts: State, step: Value) -> State:
    """The state (a, b) stands for the map h -> a * h + b. A NaN is kept in b, where no zero hides it."""
    b, a = parts
    return a, xp.where(a != a, a, b)


def lift_affine_from_initial(parts: State, step: Value) -> State:
    a, b = lift_affine(parts[:2], step)
    return a, xp.where(step == 0, _gated(parts[2], a) + b, b)


def compose(left: State, right: State) -> State:
    """One map after the other: a2 * (a1 * h + b1) + b2 = (a1 * a2) * h + (b1 * a2 + b2)."""
    return _both_gates(left[0], right[0]), _gated(left[1], right[0]) + right[1]


def finish_step(state: State) -> State:
    """The map's value at h = 0."""
    return state[len(state) // 2 :]


def lift_complex_affine(parts: State, step: Value) -> State:
    either = xp.where(parts[2] != parts[2], parts[2], parts[3])
    return parts[2:] + choose(either != either, (either, either), parts[:2])


def lift_complex_affine_from_initial(parts: State, step: Value) -> State:
    state = lift_complex_affine(parts[:4], step)
    return state[:2] + choose(step == 0, compose_complex(parts[4:] + parts[4:], state)[2:], state[2:])


def compose_complex(left: State, right: State) -> State:
    return (
        _both_gates(left[0], right[0]) - _both_gates(left[1], right[1]),
        _both_gates(left[0], right[1]) + _both_gates(left[1], right[0]),
        _gated(left[2], right[0]) - _gated(left[3], right[1]) + right[2],
        _gated(left[2], right[1]) + _gated(left[3], right[0]) + right[3],
    )


def _times(left: Value, right: Value) -> Value:
    return xp.where((left == 0.0) | (right == 0.0), 0.0, left * right)


def lift_slope(parts: State, step: Value) -> State:
    return parts[len(parts) // 2 :] + parts[: len(parts) // 2]


def chain(left: State, right: State) -> State:
    """`compose` for derivatives: a slope of zero cuts a gradient off, even from an infinity or a NaN."""
    return _times(left[0], right[0]), _times(left[1], right[0]) + right[1]


def chain_complex(left: State, right: State) -> State:
    return (
        _times(left[0], right[0]) - _times(left[1], right[1]),
        _times(left[0], right[1]) + _times(left[1], right[0]),
        _times(left[2], right[0]) - _times(left[3], right[1]) + right[2],
        _times(left[2], right[1]) + _times(left[3], right[0]) + right[3],
    )


def lift_exclusive(parts: State, step: Value) -> State:
    """The state is two of the inner rule's: the total without the last element, and the total with it."""
    nothing = ()
    for field in xp.static_range(len(parts)):
        nothing += (xp.zeros_like(parts[field]),)
    return nothing + inner_lift(parts, step)


def combine_exclusive(left: State, right: State) -> State:
    whole = left[len(left) // 2 :]
    return inner_combine(whole, right[: len(left) // 2]) + inner_combine(whole, right[len(left) // 2 :])


def finish_exclusive(state: State) -> State:
    return inner_finish(state[: len(state) // 2])


def lift_segmented(parts: State, step: Value) -> State:
    """The state is the inner rule's and a head flag: whether a segment starts within it."""
    return inner_lift(parts, step) + (step == 0,)


def lift_with_resets(parts: State, step: Value) -> State:
    return inner_lift(parts[:-1], step) + ((step == 0) | (parts[-1] != 0),)


def combine_segmented(left: State, right: State) -> State:
    """What precedes a head is dropped. It is not multiplied by zero, so not even NaN gets across."""
    return choose(right[-1], right[:-1], inner_combine(left[:-1], right[:-1])) + (left[-1] | right[-1],)


def finish_segmented(state: State) -> State:
    return inner_finish(state[:-1])


def bound_to(names: dict[str, Any], decorate: Callable[[Any], Any]) -> dict[str, Any]:
    """Copies of the functions above, by name, that see `names` and each other in place of our globals."""
    scope = {"__name__": __name__, **names}
    for name, function in globals().items():
        # From Python 3.14, a module's annotations are a function too.
        if isinstance(function, types.FunctionType) and name not in ("bound_to", "__annotate__"):
            scope[name] = decorate(types.FunctionType(function.__code__, scope, name))
    return scope
