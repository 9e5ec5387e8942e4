"""Numba's disk cache: filled by several processes at once, complete, and survivable."""

import shutil

import pytest

from tests.runtime.processes import finish, run, start

COUNT_COMPILATIONS = """
    import torch
    from numba.core import event
    import kernellab as kl

    torch.set_num_threads(2)
    square = torch.randn(600, 600)
    with event.install_recorder("numba:compile") as compilations:
        for tensors in ([square, square.T], [square[0, :, None]] * 3, [square.half(), square]):
            assert torch.equal(kl.cat(tensors, 1), torch.cat(tensors, 1))
    print(len(compilations.buffer))
"""

SMALL_CALL = """
    import torch, kernellab as kl
    print(kl.cat([torch.ones(1), torch.zeros(1)]).tolist())
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    racing = [start(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=folder) for _ in range(3)]
    assert max(int(finish(process)) for process in racing) > 0
    return folder


def test_a_later_process_compiles_nothing(filled):
    assert run(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=filled) == "0"


def test_a_damaged_cache_is_survived(filled, tmp_path):
    damaged = shutil.copytree(filled, tmp_path / "cache")
    files = list(damaged.rglob("*.nbc"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:100])
    assert run(SMALL_CALL, NUMBA_CACHE_DIR=damaged) == "[1.0, 0.0]"


def test_no_folder_can_be_written(tmp_path):
    blocked = tmp_path / "a file"
    blocked.touch()
    only_there = {"NUMBA_CACHE_DIR": blocked, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert run(SMALL_CALL, **only_there) == "[1.0, 0.0]"
