"""`kl.backend`, and what importing costs and needs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import kernellab as kl
from tests.runtime.processes import run

ONES = [torch.ones(3)] * 2


def chosen():
    return kl.explain(kl.cat, ONES).backend


@pytest.mark.triton
def test_blocks_nest_end_on_errors_and_stay_in_their_thread():
    with pytest.raises(ZeroDivisionError), kl.backend("triton"):
        with kl.backend("auto"):
            assert chosen() == "cpu"
        assert chosen() == "triton interpreter"
        with ThreadPoolExecutor(1) as other:
            assert other.submit(chosen).result() == "cpu"
        raise ZeroDivisionError
    assert chosen() == "cpu"


def test_an_unknown_back_end():
    with pytest.raises(ValueError, match="'auto' or 'triton'"), kl.backend("cuda"):
        pass


@pytest.mark.triton
def test_threads_interpret_at_once():
    def work(size):
        with kl.backend("triton"):
            return kl.cat([torch.ones(size), torch.zeros(5)]).sum().item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(1, 13))) == list(range(1, 13))


@pytest.mark.triton
def test_the_process_can_compile_after_interpreting(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import pytest, torch, triton, triton.language as tl
from kernellab.runtime.gpu.launch import bind
from kernellab.runtime.gpu.variant import Variant, compile_for

@triton.jit
def total(source, target, N: tl.constexpr):
    tl.store(target, tl.sum(tl.load(source + tl.arange(0, N))))
    tl.static_assert(N == 8)

numbers, result = torch.arange(8.0), torch.zeros(1)
kinds = {"source": "*fp32", "target": "*fp32"}
good, bad = (Variant(total, kinds, {"N": size}) for size in (8, 4))
with pytest.raises(Exception):
    bind(bad, (1,), [], numbers.device)(numbers.data_ptr(), result.data_ptr())
bind(good, (1,), [], numbers.device)(numbers.data_ptr(), result.data_ptr())
print(result.item(), "shfl" in compile_for(good, 80).asm["ptx"])
""")
    code = f"import runpy; runpy.run_path({str(script)!r})"
    assert run(code, TRITON_CACHE_DIR=tmp_path / "cache") == "28.0 True"


@pytest.mark.triton
def test_with_tritons_own_interpreter_switch_on():
    code = """
        import triton, torch, kernellab as kl
        with kl.backend("triton"):
            print(kl.cat([torch.ones(1), torch.zeros(1)]).tolist())
    """
    assert run(code, TRITON_INTERPRET=1) == "[1.0, 0.0]"


def test_importing_loads_nothing_heavy_and_triton_is_optional():
    code = """
        import sys, torch
        before = set(sys.modules)
        sys.modules["triton"] = None
        import kernellab as kl
        heavy = ("numba", "pandas", "matplotlib", "ipywidgets", "tqdm", "torch._dynamo", "triton.")
        print([name for name in set(sys.modules) - before if name.startswith(heavy)])
        print(kl.cat([torch.ones(1)] * 2).tolist())
        with kl.backend("triton"):
            print(kl.cat([torch.ones(1)] * 2).tolist())
        from kernellab.runtime.gpu.variant import compile_for
        try:
            compile_for(None, 90)
        except ModuleNotFoundError as error:
            print("pip install triton`" in str(error) and "triton-windows" in str(error))
    """
    assert run(code).splitlines() == ["[]", "[1.0, 1.0]", "[1.0, 1.0]", "True"]
