import pytest

from pipeline.scripted import Script


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)
