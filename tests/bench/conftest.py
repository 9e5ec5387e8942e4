import pytest

from tests.bench.operations import install


@pytest.fixture(autouse=True)
def _join(monkeypatch):
    install(monkeypatch)
