from contextlib import ExitStack, closing

import pytest
from support.postgres import any_postgres_url, location, postgres_server, postgres_url  # noqa: F401

from bitjang._store import open_store


@pytest.fixture
def connect():
    """Opens a store, as another process would, and closes it after the test."""
    with ExitStack() as stack:
        yield lambda where, retention=3600: stack.enter_context(
            closing(open_store(str(where), retention=retention))
        )


@pytest.fixture
def store(connect, location):  # noqa: F811
    return connect(location)
