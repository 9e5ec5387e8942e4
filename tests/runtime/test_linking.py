"""A kernel is made from its helpers' plain code, and is the same whether compiled or loaded."""

import numba
import numpy as np
import pytest
from llvmlite.binding import Linkage, llvm_version_info

from kernellab.runtime.compat.numba_linking import LinkingCompiler
from kernellab.runtime.cpu.jit import routine
from kernellab.runtime.cpu.memory import pointer


def sum_rows(base, stride, rows):
    total = 0
    for row in range(rows):
        total += pointer(base + row * stride, np.int64)[0]
    return total


def test_callers_get_a_helper_as_it_was_before_code_generation():
    def linked(decorate):
        helper = decorate(sum_rows)
        helper.compile("i8(i8, i8, i8)")
        (compiled,) = helper.overloads.values()
        return str(compiled.library._get_module_for_linking())

    # Only the code generator makes values of this name. If Numba stops linking them, `linking.py` can go.
    assert "%lsr.iv" in linked(numba.njit)
    assert "%lsr.iv" not in linked(routine)


def test_a_kernel_shares_no_helper_with_another():
    helper = routine(sum_rows)
    helper.compile("i8(i8, i8, i8)")
    (compiled,) = helper.overloads.values()
    for function in compiled.library._get_module_for_linking().functions:
        if not function.is_declaration:
            function.add_function_attribute("noinline")
    kernel = numba.njit(pipeline_class=LinkingCompiler)(lambda base, stride, rows: helper(base, stride, rows))
    kernel.compile("i8(i8, i8, i8)")
    (compiled,) = kernel.overloads.values()
    copies = [each for each in compiled.library._final_module.functions if "sum_rows" in each.name]
    if not copies and llvm_version_info < (16,):
        pytest.skip("this LLVM has inlined the helper all the same")
    assert [each.linkage for each in copies] == [Linkage.internal]
