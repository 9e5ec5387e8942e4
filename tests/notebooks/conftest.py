from importlib.util import find_spec

import pytest

# A GPU server often has no Jupyter, and must still be able to run the other tests.
collect_ignore_glob = [] if find_spec("jupyterlab") else ["test_*"]

# Every row is still built, checked and timed, but only for a moment: no test reads a figure.
BRIEF_TIMINGS = """
def _shorten_timings():
    import gc

    from kernellab import bench

    gc.set_threshold(20_000)
    run = bench.run
    bench.run = lambda *arguments, **keywords: run(*arguments, **{**keywords, "seconds": 0.002})


_shorten_timings()
"""


@pytest.fixture(scope="module", autouse=True)
def jupyter_home(tmp_path_factory):
    """The user's Jupyter settings, kernels and history must neither affect a test nor be changed by it."""
    home = tmp_path_factory.mktemp("jupyter")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(home / name.lower()))
        # Idle threads would spin, and take a core from the other tests.
        patch.setenv("OMP_WAIT_POLICY", "passive")
        yield home


@pytest.fixture(scope="module")
def startup(jupyter_home):
    """The folder of the scripts that each kernel runs first."""
    folder = jupyter_home / "ipythondir/profile_default/startup"
    folder.mkdir(parents=True)
    (folder / "1-brief.py").write_text(BRIEF_TIMINGS)
    return folder
