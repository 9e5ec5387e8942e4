"""Inputs that reach each path, and the checks that the tests of `triu` and `tril` share."""

from typing import NamedTuple

import kernellab as kl
from kernellab.ops.triangular.plan import Triangle, describe, plan_triangle
from kernellab.ops.triangular.reference import triangle_reference
from kernellab.runtime.plans import Call
from tests.strategies import Placement
from tests.tensors import assert_same, on_both_routes

COPYING = {True: kl.triu, False: kl.tril}
IN_PLACE = {True: kl.triu_, False: kl.tril_}


def placed(shape, strides, offset=0):
    """With room behind it, where a stray write would show."""
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return Placement(shape, strides, offset, offset + last + 40)


class Case(NamedTuple):
    place: Placement
    cpu: str
    gpu: str
    in_place: bool = False

    def path_on(self, backend, dtype):
        if backend == "cpu":
            return self.cpu
        return "elements" if self.gpu == "words" and dtype.itemsize > 2 else self.gpu


CASES = {
    "aligned": Case(placed((2, 40, 144), (5760, 144, 1)), "runs", "vectors"),
    "odd width": Case(placed((3, 37, 131), (4847, 131, 1)), "runs", "vectors"),
    "3x3": Case(placed((301, 3, 3), (9, 3, 1)), "pattern", "vectors"),
    "tall": Case(placed((999, 3), (3, 1)), "runs", "vectors"),
    "tall, transposed": Case(placed((999, 3), (1, 999)), "tiles", "elements"),
    "expanded": Case(placed((3, 2, 20, 32), (0, 0, 48, 1)), "runs", "vectors"),
    "sliced": Case(placed((2, 19, 301), (6000, 303, 1), 1), "runs", "words"),
    "transposed": Case(placed((2, 112, 112), (12544, 1, 112)), "tiles", "vector tiles"),
    "transposed, odd": Case(placed((35, 275), (1, 35)), "tiles", "tiles"),
    "channels last": Case(placed((2, 32, 9, 16), (4608, 1, 512, 32)), "tiles", "vector tiles"),
    "3x3 transposed": Case(placed((301, 3, 3), (9, 1, 3)), "listed", "elements"),
    "small, transposed": Case(placed((38, 19, 23), (437, 1, 19)), "tiles", "boxes"),
    "stepped": Case(placed((70, 100), (2, 150)), "elements", "tiles"),
    "rank nine": Case(placed((2,) * 9, tuple(3**dim for dim in range(9))), "listed", "elements"),
    "in place": Case(placed((2, 85, 151), (14000, 155, 1), 3), "runs", "zero runs", True),
    "in place, transposed": Case(placed((160, 144), (1, 160)), "runs", "zero runs", True),
    "in place, channels last": Case(placed((80, 9, 10), (1, 800, 80)), "runs", "zero runs", True),
    "in place, 3x3": Case(placed((301, 3, 3), (9, 3, 1)), "listed", "elements", True),
    "in place, stepped": Case(placed((30, 40), (90, 2)), "elements", "elements", True),
}


def check_copy(upper, tensor, diagonal=0):
    expected = triangle_reference(upper, tensor, diagonal)

    def check():
        result = COPYING[upper](tensor, diagonal)
        assert_same(result, expected)
        assert result.is_contiguous()
        return result

    return on_both_routes(check)


def check_in_place(upper, storage, place, diagonal=0):
    """Nothing around the view may change."""
    before, wanted, view = storage.clone(), storage.clone(), place.over(storage)
    place.over(wanted).copy_(triangle_reference(upper, view, diagonal))

    def check():
        storage.copy_(before)
        assert IN_PLACE[upper](view, diagonal) is view
        assert_same(storage, wanted)

    on_both_routes(check)


def gpu_variants(layout, in_place, diagonal=0, upper=True):
    from kernellab.ops.triangular.gpu.launch import variant_of

    triangle = Triangle(diagonal, upper)
    plan = plan_triangle(
        Call((layout,), () if in_place else describe([layout], triangle), triangle, "triton")
    )
    return [variant_of(part.work) for part in getattr(plan, "plans", [plan]) if part]
