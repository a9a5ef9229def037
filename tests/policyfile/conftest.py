import pytest


@pytest.fixture(autouse=True)
def no_environment(monkeypatch):
    monkeypatch.delenv("BITJANG_ENV", raising=False)
