"""The NumPy executor gives the verdicts that Triton's interpreter gives, and catches every mutant."""

import ast
import re
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab import lab
from kernellab.lab.exercises.catalogue import by_lesson
from kernellab.lab.exercises.steps import Step
from tests.lab.answers import defined
from tests.lab.kernels import copier
from tests.stress.children import in_child

HIDE_TRITON = "sys.modules['triton'] = None"
HERE = Path(__file__).parent

# Each changes one place of a solution: it drops a mask, swaps a stride, shifts an offset or changes the grid.
MUTATIONS = [
    (r"mask=[^,()]+(?:\([^()]*\)[^,()]*)*", "mask=None"),
    (r"\b(?:row|column|token|head)_stride\b(?= *[+)]|, m)", "1"),
    (r"\* stride\b", "* 1"),
    (r"\bstride\(0\)", "stride(-1)"),
    (r"tl\.arange\(0, (\w+)\)", r"(tl.arange(0, \1) + 1)"),
    (r" - start\b", ""),
    (r" < ", " <= "),
    (r" <= ", " < "),
    (r"tl\.program_id\(0\)", "0"),
    (r"triton\.cdiv\(([^,]+), (\w+)\)", r"(\1) // \2"),
    (r'other=-float\("inf"\)', "other=0.0"),
]


def run_tests(*arguments):
    return int(pytest.main(["-q", "-p", "no:cacheprovider", "-m", "not gpu", *arguments]))


@pytest.mark.triton
def test_solutions_and_planted_mistakes_get_the_same_verdicts():
    files = [str(HERE / name) for name in ("test_checker.py", "test_verdicts.py")]
    assert in_child(run_tests, *files, prelude=HIDE_TRITON) == 0


def mutants(source):
    for pattern, replacement in MUTATIONS:
        for found in re.finditer(pattern, source):
            mutant = source[: found.start()] + found.expand(replacement) + source[found.end() :]
            line = mutant.splitlines()[source.count("\n", 0, found.start())].strip()
            if ast.dump(ast.parse(mutant)) != ast.dump(ast.parse(source)):
                yield line, mutant


def survivors():
    """How many mutants were tried, and the changed line of each that passed."""
    tried = [
        (one.name, line, lab.check(one.name, defined(mutant, one.solution.__name__)).passed)
        for lesson in by_lesson().values()
        for one in lesson
        if one.kind == "triton"
        for line, mutant in mutants(one.solution_source())
    ]
    return len(tried), sorted((name, line) for name, line, passed in tried if passed)


def test_only_mutants_that_are_still_right_pass():
    tried, passed = in_child(survivors, prelude=HIDE_TRITON)
    assert tried > 140
    # One more program that masks all its rows, a vector's only stride, and a choice between equals.
    still_right = ("if first <= end:", "x.stride(-1), BLOCK", "tl.where(values <= lowest")
    assert [line for _, line in passed if not any(words in line for words in still_right)] == []


def own_picture():
    x = torch.rand(64, 64)
    return lab.draw_accesses(kl.triu, x).programs > 0, lab.draw_accesses(
        copier(""), x[0], x[1], 16
    ).asked_bytes


def test_any_call_has_its_access_picture():
    assert in_child(own_picture, prelude=HIDE_TRITON) == (True, 512)


def pictures():
    steps = [one.name for lesson in by_lesson().values() for one in lesson if isinstance(one, Step)]
    return len([lab.draw_task(name) for name in steps])


def test_every_task_has_its_picture():
    assert in_child(pictures, prelude=HIDE_TRITON) > 12
