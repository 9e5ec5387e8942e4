import gc
import os
import signal
from contextlib import nullcontext

import pytest
import torch
from hypothesis import HealthCheck, settings

import kernellab as kl
from kernellab.runtime.backends import has_triton

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

# The solutions that the tests check are not the user's passes.
os.environ["KERNELLAB_PROGRESS"] = "off"

# Compilers make millions of objects, and each collection would visit all that the imports left.
gc.set_threshold(20_000)

# A shell's background job ignores Ctrl-C, so a test that interrupts an endless loop would never end.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _freeze_survivors():
    yield
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    # Otherwise Triton reports the frozen objects as leaks.
    gc.unfreeze()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the stress tests that take minutes")


def pytest_collectstart():
    # Before every module, because importing torch's OpInfo loads a profile of its own.
    settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    is_interpreted = hasattr(item, "callspec") and item.callspec.params.get("backend") == "interpreter"
    is_slow = item.get_closest_marker("slow") or (
        is_interpreted and item.get_closest_marker("slow_interpreted")
    )
    if is_slow and not item.config.getoption("--slow"):
        pytest.skip("takes long: run it with --slow")
    if item.get_closest_marker("triton") and not has_triton():
        pytest.skip("needs Triton")


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("interpreter", marks=pytest.mark.triton),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request):
    """Runs a test once with each back end in force, and gives its name."""
    with kl.backend("triton") if request.param == "interpreter" else nullcontext():
        yield request.param


@pytest.fixture
def device(backend):
    """The device on which to make tensors for each back end."""
    return torch.device("cuda", 0) if backend == "cuda" else torch.device("cpu")
