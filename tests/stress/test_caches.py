"""The disk caches: cold, damaged, or impossible to write."""

import ctypes
import functools
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
from numba.core import event

import kernellab as kl
from kernellab.runtime.compat.numba_cache import sources_behind
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.memory import pointer
from tests.runtime.processes import run_afresh
from tests.stress.calls import FAMILIES, make_call
from tests.stress.children import caches_in, in_child

CAP_DAC_OVERRIDE = 1 << 1
DAMAGE = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: random.Random(0).randbytes(len(content)),
    "a hole": lambda content: content[:300] + bytes(len(content[300:-300])) + content[300:][-300:],
}
# The family that compiles fastest stands for all, unless there is time. A GPU machine has cores for each.
CASES = [
    pytest.param(("cpu", ["scans"]), id="cpu-scans"),
    pytest.param(("cpu", list(FAMILIES)), id="cpu-all", marks=pytest.mark.slow),
    *(pytest.param(("cuda", [family]), id=f"cuda-{family}", marks=pytest.mark.gpu) for family in FAMILIES),
]


def count_compilations(device, families):
    """Check a call of each family. Gives how many steps of compilation that took."""
    hits = []
    if device == "cuda":
        import triton

        triton.knobs.compilation.listener = lambda *, cache_hit, **others: hits.append(cache_hit)
    with event.install_recorder("numba:run_pass") as compilations:
        for family in families:
            make_call(family, device).check()
    return len(compilations.buffer) + hits.count(False)


@pytest.mark.parametrize("case", CASES)
def test_four_processes_fill_a_cold_cache_which_is_then_damaged(case, tmp_path):
    count = functools.partial(in_child, count_compilations, *case, **caches_in(tmp_path))
    with ThreadPoolExecutor(4) as pool:
        racing = [pool.submit(count) for _ in range(4)]
    assert max(process.result() for process in racing) > 0
    assert count(runner=run_afresh) == 0

    files = sorted(path for path in tmp_path.rglob("*") if path.suffix in (".nbc", ".cubin", ".bin"))
    for index, file in enumerate(files):
        file.write_bytes(list(DAMAGE.values())[index % len(DAMAGE)](file.read_bytes()))
    assert count() > 0


def write_seven(address):
    pointer(address, numba.int64)[0] = 7


def numba_compiles():
    number = ctypes.c_int64()
    with event.install_recorder("numba:run_pass") as compilations:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(c_function(write_seven))(ctypes.addressof(number))
    assert number.value == 7
    return bool(compilations.buffer)


def test_a_damaged_numba_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert numba_compiles()
    (file,) = tmp_path.glob("*/*")
    for damage in DAMAGE.values():
        file.write_bytes(damage(file.read_bytes()))
        assert [numba_compiles(), numba_compiles()] == [True, False]

    monkeypatch.setattr(
        "kernellab.runtime.compat.numba_cache._source_digest", lambda folder: "a helper has changed"
    )
    assert [numba_compiles(), numba_compiles()] == [True, False]
    assert list(tmp_path.glob("*/*")) == [file]


@pytest.fixture
def triton_compiles(tmp_path, monkeypatch):
    import triton

    from kernellab.runtime.gpu.variant import Variant, compile_for
    from tests.stress.kernels import write_one

    hits = []
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda cache_hit, **_: hits.append(cache_hit))

    def compiles():
        compiled = compile_for(Variant(write_one, {"target": "*fp32"}, {}), 90)
        assert (compiled.metadata.name, compiled.asm["cubin"][:4]) == ("write_one", b"\x7fELF")
        assert triton.knobs.cache.manager_class is None
        return not hits.pop()

    return compiles


@pytest.mark.triton
@pytest.mark.parametrize("pattern", ["__grp__*", "write_one.json", "*.cubin", "*.ptx", "*.seal", "*"])
def test_damaged_triton_files_are_compiled_anew(triton_compiles, tmp_path, pattern):
    assert triton_compiles()
    for damage in DAMAGE.values():
        files = list(tmp_path.glob(f"cache/*/{pattern}"))
        contents = [file.read_bytes() for file in files]
        assert files
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(damage(content))
        changed = contents != [file.read_bytes() for file in files]
        assert [triton_compiles(), triton_compiles()] == [changed, False]


@pytest.mark.triton
def test_triton_compiles_where_its_folder_cannot_be_made(triton_compiles, tmp_path):
    (tmp_path / "cache").touch()
    assert [triton_compiles(), triton_compiles()] == [True, False]


def use_read_only_install(device, families, folder):
    """Gives whether permissions bind here."""
    # Root ignores permissions for as long as it has this capability.
    libc, header, capabilities = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)()
    libc.capget(header, capabilities)
    capabilities[0] &= ~CAP_DAC_OVERRIDE
    libc.capset(header, capabilities)
    try:
        Path(folder, "probe").touch()
    except PermissionError:
        assert Path(kl.__file__).is_relative_to(folder)
        assert count_compilations(device, families) > 0
        return True
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="gives up root's rights in Linux's way")
@pytest.mark.parametrize("case", CASES)
def test_a_read_only_install_and_home(case, tmp_path):
    shutil.copytree(
        Path(kl.__file__).parent, tmp_path / "kernellab", ignore=shutil.ignore_patterns("__pycache__")
    )
    before = sorted(tmp_path.rglob("*"))
    for path in (*before, tmp_path):
        path.chmod(0o555)
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TRITON_HOME"), tmp_path)
    prelude = f"sys.path.insert(0, {str(tmp_path)!r}); sys.dont_write_bytecode = True"
    try:
        bound = in_child(
            use_read_only_install, *case, str(tmp_path), prelude=prelude, **homes, **caches_in(tmp_path)
        )
    finally:
        for path in (*before, tmp_path):
            path.chmod(0o755)
    if not bound:
        pytest.skip("this file system ignores permissions")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("family", ["cat", "triangular", "scan", "attention"])
def test_every_source_of_a_cpu_kernel_counts_in_the_hash(family):
    folder = Path(kl.__file__).resolve().parent / "ops" / family
    counted = sources_behind(folder / "cpu" if (folder / "cpu").is_dir() else folder)
    assert folder.parents[1] / "runtime/cpu/memory.py" in counted
    assert {*folder.glob("rules.py"), *folder.glob("formulas.py")} <= counted
