"""What the interpreter remembers is what Triton works out."""

import itertools

import pytest

pytestmark = pytest.mark.triton


def outcomes():
    import triton.language as tl
    from triton.runtime import interpreter

    from kernellab.runtime.compat.triton_internals import internal

    def outcome(function, *arguments):
        try:
            return function(*arguments)
        except (TypeError, ValueError) as error:
            return str(error)

    def fields(kind, shape):
        tensor = tl.tensor(id(kind), tl.block_type(kind, shape) if shape else kind)
        assert tensor.dtype is kind and tensor.handle == id(kind)
        return (
            repr(tensor.type),
            str(tensor.shape),
            tensor.numel.value,
            interpreter._get_np_dtype(tensor.type),
        )

    numbers = [tl.int1, tl.uint8, tl.int32, tl.float16, tl.bfloat16, tl.float32]
    kinds = [*numbers, tl.pointer_type(tl.float32), tl.pointer_type(tl.float32, const=True)]
    shapes = [[], [1], [4], [tl.constexpr(4), 2], [2, 4], [3]]
    flags, promote = (False, True), internal("semantic").computation_type_impl
    return [str(outcome(fields, *each)) for each in itertools.product(kinds, shapes)] + [
        str(outcome(promote, *each)) for each in itertools.product(numbers, flags, numbers, flags, flags)
    ]


def test_types_and_errors_are_tritons_own_the_second_time_too():
    from kernellab.runtime.gpu.interpreter import interpreting

    expected = outcomes()
    with interpreting():
        assert outcomes() == outcomes() == expected
