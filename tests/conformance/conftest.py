import pytest
from support.adapters import adapter  # noqa: F401
from support.providers import Provider


@pytest.fixture(scope="module")
def provider():
    """One server for a whole module. A test gives it a script with `load`."""
    with Provider() as provider:
        yield provider
