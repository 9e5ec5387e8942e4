"""The check that the tests of `cat` share."""

import kernellab as kl
from kernellab.ops.cat.reference import cat_reference
from tests.tensors import assert_same


def check_cat(tensors, dim=0):
    result = kl.cat(tensors, dim)
    assert_same(result, cat_reference(tensors, dim))
    return result
