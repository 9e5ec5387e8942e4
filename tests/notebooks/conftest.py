from importlib.util import find_spec

import pytest

# A GPU server often has no Jupyter, and must still be able to run the other tests.
collect_ignore_glob = [] if find_spec("jupyterlab") else ["test_*"]


@pytest.fixture(autouse=True)
def _own_jupyter_folders(tmp_path, monkeypatch):
    """The user's Jupyter settings, kernels and history must neither affect a test nor be changed by it."""
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
