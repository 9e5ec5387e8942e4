"""The check that the tests of `cat` share."""

import kernellab as kl
from kernellab.ops.cat.plan import describe_result
from kernellab.ops.cat.reference import cat_reference
from kernellab.ops.copy.plan import plan_copies
from tests.tensors import assert_same, on_both_routes


def check_cat(tensors, dim=0):
    expected, results = cat_reference(tensors, dim), []

    def check():
        results.append(kl.cat(tensors, dim))
        assert_same(results[-1], expected)
        assert results[-1].stride() == results[0].stride()

    on_both_routes(check)
    return results[-1]


def plan_of(layouts, dim, target=None):
    result, dim = describe_result(layouts, dim)
    return plan_copies(layouts, dim, target or result)
